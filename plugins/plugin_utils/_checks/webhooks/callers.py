"""The objects that make the API server dial out: admission webhooks, conversion webhooks and APIServices."""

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

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
_CLIENT = ("url", "caBundle", "service.namespace", "service.name", "service.port")


def _listing(name: str, path: str, keep: Sequence[str], **more: Any) -> Request:
    fields = ["metadata.name", *OWNER_FIELDS, *keep]
    return query(name, path, fields, list=True, public=True, shape="callers", **more)


_HOOK = [f"webhooks.{key}" for key in ("name", "failurePolicy", "rules", *(f"clientConfig.{one}" for one in _CLIENT))]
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
    metadata: dict[str, Any]
    config: dict[str, Any]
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
        return (
            ServicePort(service["namespace"], service["name"], service.get("port", 443))
            if service
            else self.config["url"]
        )

    @property
    def verifies(self) -> bool:
        return not self.config.get("insecureSkipTLSVerify")

    @cached_property
    def bundle(self) -> tuple[Certificate, ...] | None:
        """None where the API server trusts its system's CAs. Empty where no certificate can be read."""
        held = self.config.get("caBundle")
        return certificates_in(held["pem"]) if held else None


def certificates_in(pem: str) -> tuple[Certificate, ...]:
    """Those that can be read. Go skips the others too."""
    found: list[Certificate] = []
    end = "-----END CERTIFICATE-----"
    for block in pem.split(end)[:-1]:
        try:
            found += read_certificates(block.strip() + f"\n{end}", "")
        except InputError:
            continue
    return tuple(found)


def _requests(rules: list[dict[str, Any]]) -> str:
    operations = list(dict.fromkeys(one for rule in rules for one in rule.get("operations", [])))
    resources = [
        ("every resource" if resource in ("*", "*/*") else resource)
        + ("" if group in ("", "*") else f" of {group}" if resource in ("*", "*/*") else f".{group}")
        for rule in rules
        for group in rule.get("apiGroups", [""])
        for resource in rule.get("resources", [])
    ]
    return f"{'any change' if '*' in operations else '/'.join(operations)} of {some(list(dict.fromkeys(resources)))}"


def _matches_pods(rule: dict[str, Any]) -> bool:
    wanted = {"operations": {"CREATE", "*"}, "apiGroups": {"", "*"}, "resources": {"pods", "*", "*/*"}}
    return all(values.intersection(rule.get(key, [])) for key, values in wanted.items())


def _admission(kind: str, path: str, item: dict[str, Any]) -> Iterator[Caller]:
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


def _conversion(item: dict[str, Any]) -> Caller:
    name, versions = item["metadata"]["name"], [version["name"] for version in item["spec"]["versions"]]
    idle = len(versions) < 2
    effect = "has one version, so nothing is blocked yet" if idle else f"cannot be converted between {some(versions)}"
    return Caller(
        subject=f"CustomResourceDefinition/{name}",
        path=f"{_CRDS}/{name}",
        place=("spec", "conversion", "webhook", "clientConfig"),
        metadata=item["metadata"],
        config=item["spec"]["conversion"]["webhook"]["clientConfig"],
        blocks=f"CustomResourceDefinition/{name} {effect}"
        + ("" if idle else ", which blocks reading and writing them"),
        idle=idle,
    )


def _aggregated(item: dict[str, Any]) -> Caller:
    name, spec = item["metadata"]["name"], item["spec"]
    api = f"{spec.get('group', '')}/{spec['version']}"
    conditions = item.get("status", {}).get("conditions", [])
    failing = (one for one in conditions if one["type"] == "Available" and one["status"] == "False")
    return Caller(
        subject=f"APIService/{name}",
        path=f"{_API_SERVICES}/{name}",
        place=("spec",),
        metadata=item["metadata"],
        config=spec,
        blocks=f"APIService/{name} blocks {api}, and with it discovery and the deletion of namespaces",
        discovery=f"/apis/{api}",
        unavailable=next((one.get("message") or one.get("reason") for one in failing), None),
    )


@derived
def callers(cluster: Cluster) -> list[Caller]:
    found: list[Caller] = []
    for kind, want in _CONFIGURATIONS.items():
        for item in cluster.items(want.name) or []:
            found += _admission(kind, want.spec["path"], item)
    found += map(_conversion, cluster.items(_CONVERSIONS.name) or [])
    found += map(_aggregated, cluster.items(_AGGREGATED.name) or [])
    return found


def what_is_blocked(suffering: Sequence[Caller]) -> str:
    ordered = sorted(suffering, key=lambda caller: caller.idle)
    more = f" {len(ordered) - 3} more are affected." if len(ordered) > 3 else ""
    return " ".join(f"{caller.blocks}." for caller in ordered[:3]) + more
