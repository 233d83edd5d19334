"""The objects that make the API server call out: admission webhooks, conversion webhooks and APIServices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ....module_utils._errors import InputError
from ..._base.text import some
from ..._base.x509 import Certificate, read_certificates
from ..._cluster.cluster import Cluster, derived
from ..._cluster.owners import OWNER_FIELDS
from ..._cluster.requests import Request, query
from .queries import ApiObject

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
