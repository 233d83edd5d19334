"""The calls that the API server makes, from the webhook or APIService to the Service or URL and the pods behind it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....module_utils._errors import InputError
from ..._base.address import Address, as_ip, parse_address
from ..._base.text import some
from ..._base.x509 import Certificate, read_certificates
from ..._cluster.cluster import Cluster, derived
from ..._cluster.owners import OWNER_FIELDS
from ..._cluster.requests import Request, query
from . import queries
from .queries import ApiObject

_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
_CLIENT = ("url", "caBundle", "service.namespace", "service.name", "service.port")


def _listing(name: str, path: str, keep: Sequence[str], **more: Any) -> Request:
    fields = ["metadata.name", *OWNER_FIELDS, *keep]
    return query(name, path, fields, list=True, public=True, shape="callers", **more)


_HOOK = [f"webhooks.{key}" for key in ("name", "failurePolicy", "rules", *(f"clientConfig.{part}" for part in _CLIENT))]
_CONFIGURATIONS = {
    f"{kind}WebhookConfiguration": _listing(
        f"{kind.lower()} webhooks", f"{_ADMISSION}/{kind.lower()}webhookconfigurations", _HOOK
    )
    for kind in ("Mutating", "Validating")
}
_CONVERSIONS = _listing(
    "conversion webhooks",
    _CRDS,
    ["spec.versions.name", *(f"spec.conversion.webhook.clientConfig.{key}" for key in _CLIENT)],
    having=["spec", "conversion", "webhook"],
    # One CRD can be 1.5 MiB.
    page=40,
)
_AGGREGATED = _listing("aggregated APIs", _API_SERVICES, ["spec", "status.conditions"], having=["spec", "service"])
LISTINGS = [*_CONFIGURATIONS.values(), _CONVERSIONS, _AGGREGATED]


@dataclass(frozen=True)
class ServicePort:
    namespace: str
    name: str
    port: int

    @property
    def server_name(self) -> str:
        return f"{self.name}.{self.namespace}.svc"


@dataclass(frozen=True, eq=False)
class Caller:
    subject: str
    # The object's path in the API, and the keys that lead to what holds its caBundle.
    path: str
    place: tuple[str | int, ...]
    metadata: ApiObject
    config: ApiObject
    # What fails when the call does, as a sentence without its full stop.
    blocks: str
    # The name of an admission webhook.
    hook: str | None = None
    # Nothing makes the API server call it today.
    idle: bool = False
    # Its failure may keep pods, its own among them, from being created.
    guards_pods: bool = False
    # Of an APIService: the path of its discovery document, and why it is not Available.
    discovery: str | None = None
    unavailable: str | None = None

    @property
    def target(self) -> ServicePort | str:
        """A Service, or a URL without its path."""
        service = self.config.get("service")
        if not service:
            return str(self.config["url"])
        return ServicePort(service["namespace"], service["name"], service.get("port", 443))

    def pointer(self, *keys: str) -> str:
        """To a field beside its caBundle, for a JSON patch."""
        return "".join(f"/{key}" for key in (*self.place, *keys))

    @property
    def verifies(self) -> bool:
        return not self.config.get("insecureSkipTLSVerify")

    @cached_property
    def bundle(self) -> tuple[Certificate, ...] | None:
        """None where the API server trusts its system's CAs. Empty where no certificate can be read."""
        stored = self.config.get("caBundle")
        return certificates_in(stored["pem"]) if stored else None


def certificates_in(pem: str) -> tuple[Certificate, ...]:
    """Those that can be read. Go skips the others too."""
    certificates: list[Certificate] = []
    end = "-----END CERTIFICATE-----"
    for block in pem.split(end)[:-1]:
        try:
            certificates += read_certificates(block.strip() + f"\n{end}", "")
        except InputError:
            continue
    return tuple(certificates)


def _resource_name(group: str, resource: str) -> str:
    has_group = group not in ("", "*")
    if resource in ("*", "*/*"):
        return f"every resource of {group}" if has_group else "every resource"
    return f"{resource}.{group}" if has_group else resource


def _requests(rules: list[ApiObject]) -> str:
    operations = list(dict.fromkeys(operation for rule in rules for operation in rule.get("operations", [])))
    resources = [
        _resource_name(group, resource)
        for rule in rules
        for group in rule.get("apiGroups", [""])
        for resource in rule.get("resources", [])
    ]
    return f"{'any change' if '*' in operations else '/'.join(operations)} of {some(list(dict.fromkeys(resources)))}"


def _matches_pods(rule: ApiObject) -> bool:
    matching = {"operations": {"CREATE", "*"}, "apiGroups": {"", "*"}, "resources": {"pods", "*", "*/*"}}
    return all(values.intersection(rule.get(key, [])) for key, values in matching.items())


def _admission(kind: str, path: str, item: ApiObject) -> Iterator[Caller]:
    name = item["metadata"]["name"]
    for index, hook in enumerate(item.get("webhooks") or []):
        rules, closed = hook.get("rules") or [], hook.get("failurePolicy") != "Ignore"
        if not rules:
            blocks = "has no rules, so it blocks nothing yet"
        elif closed:
            blocks = f"has failurePolicy Fail, so it blocks {_requests(rules)}"
        else:
            blocks = f"has failurePolicy Ignore, so {_requests(rules)} goes through without it"
        yield Caller(
            subject=f"{kind}/{name}",
            path=f"{path}/{name}",
            place=("webhooks", index, "clientConfig"),
            metadata=item["metadata"],
            config=hook["clientConfig"],
            blocks=f"Webhook {hook['name']} of {kind}/{name} {blocks}",
            hook=hook["name"],
            idle=not rules,
            guards_pods=closed and any(map(_matches_pods, rules)),
        )


def _conversion(item: ApiObject) -> Caller:
    name, versions = item["metadata"]["name"], [version["name"] for version in item["spec"]["versions"]]
    idle = len(versions) < 2
    effect = f"cannot be converted between {some(versions)}, which blocks reading and writing them"
    if idle:
        effect = "has one version, so nothing is blocked yet"
    return Caller(
        subject=f"CustomResourceDefinition/{name}",
        path=f"{_CRDS}/{name}",
        place=("spec", "conversion", "webhook", "clientConfig"),
        metadata=item["metadata"],
        config=item["spec"]["conversion"]["webhook"]["clientConfig"],
        blocks=f"CustomResourceDefinition/{name} {effect}",
        idle=idle,
    )


def _aggregated(item: ApiObject) -> Caller:
    name, spec = item["metadata"]["name"], item["spec"]
    api = f"{spec.get('group', '')}/{spec['version']}"
    conditions = item.get("status", {}).get("conditions", [])
    failing = (
        condition for condition in conditions if condition["type"] == "Available" and condition["status"] == "False"
    )
    return Caller(
        subject=f"APIService/{name}",
        path=f"{_API_SERVICES}/{name}",
        place=("spec",),
        metadata=item["metadata"],
        config=spec,
        blocks=f"APIService/{name} blocks {api}, and with it discovery and the deletion of namespaces",
        discovery=f"/apis/{api}",
        unavailable=next((condition.get("message") or condition.get("reason") for condition in failing), None),
    )


@derived
def callers(cluster: Cluster) -> list[Caller]:
    calling: list[Caller] = []
    for kind, request in _CONFIGURATIONS.items():
        for item in cluster.items(request.name) or []:
            calling += _admission(kind, request.spec["path"], item)
    calling += map(_conversion, cluster.items(_CONVERSIONS.name) or [])
    calling += map(_aggregated, cluster.items(_AGGREGATED.name) or [])
    return calling


def what_is_blocked(affected: Sequence[Caller]) -> str:
    ordered = sorted(affected, key=lambda caller: caller.idle)
    more = f" {len(ordered) - 3} more are affected." if len(ordered) > 3 else ""
    return " ".join(f"{caller.blocks}." for caller in ordered[:3]) + more


@dataclass(frozen=True)
class Workload:
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def has_template(self) -> bool:
        return self.kind in ("Deployment", "StatefulSet", "DaemonSet")


@dataclass(frozen=True, eq=False)
class Pod:
    labels: dict[str, str]
    workload: Workload
    # The numbers and names of the ports that it declares.
    ports: frozenset[int | str]
    secrets: tuple[str, ...]


@dataclass(frozen=True)
class Backend:
    address: Address
    pod: str | None = None

    def __str__(self) -> str:
        return self.pod or str(self.address)


def _workload(metadata: ApiObject) -> Workload:
    for owner in metadata.get("ownerReferences") or []:
        if owner.get("controller"):
            # Every revision of a Deployment is one workload. Its ReplicaSets are named after it and this hash.
            suffix = f"-{metadata.get('labels', {}).get('pod-template-hash')}"
            if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
                return Workload("Deployment", owner["name"].removesuffix(suffix))
            return Workload(owner["kind"], owner["name"])
    return Workload("Pod", metadata["name"])


def _pod(item: ApiObject) -> Pod:
    spec, secrets = item.get("spec", {}), []
    for volume in spec.get("volumes") or []:
        secrets.append(volume.get("secret", {}).get("secretName"))
        secrets += (source.get("secret", {}).get("name") for source in volume.get("projected", {}).get("sources") or [])
    declared = [port for container in spec.get("containers", []) for port in container.get("ports") or []]
    ports = frozenset(port[key] for port in declared for key in ("containerPort", "name") if key in port)
    labels = item["metadata"].get("labels") or {}
    return Pod(labels, _workload(item["metadata"]), ports, tuple(dict.fromkeys(filter(None, secrets))))


class Target:
    """One port of a Service, or one URL's host, with all that call it."""

    def __init__(self, cluster: Cluster, key: ServicePort | str, calling: list[Caller]) -> None:
        self.cluster, self.callers = cluster, calling
        self.reference = key if isinstance(key, ServicePort) else None
        # What the API server takes for the host, and so the name that it expects in the certificate.
        self.address: Address | None = None
        if isinstance(key, ServicePort):
            self.subject = f"Service/{key.namespace}/{key.name}"
            self.address = Address(key.server_name.lower(), key.port)
        else:
            self.subject = key
            with contextlib.suppress(InputError):
                self.address = parse_address(key, 443)

    @property
    def namespace(self) -> str:
        return self.reference.namespace if self.reference else ""

    @property
    def name(self) -> str:
        return self.address.host if self.address else ""

    @property
    def is_api_server(self) -> bool:
        """The API server answers for this Service itself, and passes the call to an APIService."""
        return self.reference == ServicePort("default", "kubernetes", 443)

    @cached_property
    def lookups(self) -> list[Request]:
        """Of the Service and its slices. A caller may give a name that no Service could have."""
        key = self.reference
        if not key or self.is_api_server or not (_LABEL.fullmatch(key.namespace) and _LABEL.fullmatch(key.name)):
            return []
        return [queries.service(key.namespace, key.name), queries.slices(key.namespace, key.name)]

    @cached_property
    def was_read(self) -> bool:
        return all({"object", "items"} & queries.answer(self.cluster, request).keys() for request in self.lookups)

    @cached_property
    def service(self) -> ApiObject | None:
        return queries.answer(self.cluster, self.lookups[0]).get("object") if self.lookups else None

    @property
    def spec(self) -> ApiObject:
        return (self.service or {}).get("spec", {})

    @property
    def selector(self) -> dict[str, str]:
        return self.spec.get("selector") or {}

    @cached_property
    def port(self) -> ApiObject | None:
        ports = (port for port in self.spec.get("ports") or [] if port.get("protocol", "TCP") == "TCP")
        return next((port for port in ports if self.address and port["port"] == self.address.port), None)

    @cached_property
    def cluster_ip(self) -> Address | None:
        ip = as_ip(self.spec.get("clusterIP", ""))
        return Address(str(ip), self.port["port"]) if ip and self.port else None

    @property
    def is_external(self) -> bool:
        """Whether it is a host's name, with no endpoints behind it."""
        return not self.reference or self.spec.get("type") == "ExternalName"

    @cached_property
    def backends(self) -> list[Backend]:
        if not self.address or not self.was_read:
            return []
        if self.is_external:
            return [Backend(Address(self.spec.get("externalName", self.name).rstrip("."), self.address.port))]
        return self.ready_in(self.lookups[1]) if self.port else []

    def ready_in(self, slices: Request) -> list[Backend]:
        return list(dict.fromkeys(self._ready(queries.answer(self.cluster, slices).get("items") or [])))

    def _ready(self, slices: list[ApiObject]) -> Iterator[Backend]:
        # A Service of two families is called by its first.
        family, name = self.spec.get("ipFamilies", [None])[0], (self.port or {}).get("name", "")
        for item in slices:
            ports = [
                port["port"] for port in item.get("ports") or [] if port.get("name", "") == name and "port" in port
            ]
            if not ports or family not in (None, item["addressType"]):
                continue
            for endpoint in item.get("endpoints") or []:
                if endpoint.get("conditions", {}).get("ready") is not False:
                    owner = endpoint.get("targetRef") or {}
                    ours = owner.get("kind") == "Pod" and owner.get("namespace", self.namespace) == self.namespace
                    yield Backend(Address(endpoint["addresses"][0], ports[0]), owner["name"] if ours else None)

    @cached_property
    def pod_lookups(self) -> list[Request]:
        if self.selector and self.port and not self.is_external:
            return [queries.pods(self.namespace, self.selector)]
        return []

    @cached_property
    def pods(self) -> dict[str, Pod] | None:
        """The pods that the selector matches, ready or not. None if they could not be listed."""
        for request in self.pod_lookups:
            if (items := queries.answer(self.cluster, request).get("items")) is not None:
                return {item["metadata"]["name"]: _pod(item) for item in items}
        return None

    def pod(self, backend: Backend) -> Pod | None:
        return (self.pods or {}).get(backend.pod or "")


@derived
def targets(cluster: Cluster) -> list[Target]:
    grouped: dict[ServicePort | str, list[Caller]] = {}
    for caller in callers(cluster):
        grouped.setdefault(caller.target, []).append(caller)
    return [Target(cluster, key, calling) for key, calling in grouped.items()]
