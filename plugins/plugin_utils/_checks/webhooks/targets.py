"""Where a call goes: the Service or URL, the backends behind it, and their pods."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ....module_utils._errors import InputError
from ..._base.address import Address, as_ip, parse_address
from ..._cluster.cluster import Cluster, derived
from ..._cluster.requests import Request
from . import queries
from .callers import Caller, ServicePort, callers
from .queries import ApiObject

_LABEL = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")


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

    @property
    def aggregated(self) -> bool:
        return any(caller.discovery for caller in self.callers)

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
