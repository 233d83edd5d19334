"""Read and change a kubeadm configuration, v1beta3 or v1beta4, from a file or from a variable."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...module_utils._errors import InputError
from ...module_utils._files import Edit
from ...module_utils._scan import flag_values
from .._base.address import canonical_host, parse_port
from .fields import Field, host_key, same_endpoint
from .yaml_text import change_list, load_all, set_scalar

GROUP = "kubeadm.k8s.io/"
_VERSIONS = (f"{GROUP}v1beta3", f"{GROUP}v1beta4")
_UNITS = {"h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d+(?:\.\d+)?)([hms])"
_KINDS = ("ClusterConfiguration", "InitConfiguration", "JoinConfiguration")


@dataclass(frozen=True)
class KubeadmConfig:
    """What the file says. kubeadm's defaults are not filled in."""

    has_cluster: bool = False
    control_plane_endpoint: str | None = None
    cert_sans: list[str] = field(default_factory=list)
    bind_port: int | None = None
    discovery_endpoint: str | None = None
    kubernetes_version: str | None = None
    dns_domain: str | None = None
    pod_subnets: list[str] = field(default_factory=list)
    api_server_args: dict[str, str] = field(default_factory=dict)
    """Values that no check reads are masked."""
    certificate_validity: float | None = None
    """In seconds."""
    ca_validity: float | None = None


@dataclass(frozen=True)
class Documents:
    """A configuration's three documents, and where its settings are in them. One that is absent has no value."""

    cluster: Field
    init: Field
    join: Field

    @property
    def is_empty(self) -> bool:
        return not (self.cluster.value or self.init.value or self.join.value)

    @property
    def endpoint(self) -> Field:
        return self.cluster["controlPlaneEndpoint"]

    @property
    def cert_sans(self) -> Field:
        return self.cluster["apiServer"]["certSANs"]

    @property
    def kubernetes_version(self) -> Field:
        return self.cluster["kubernetesVersion"]

    @property
    def dns_domain(self) -> Field:
        return self.cluster["networking"]["dnsDomain"]

    @property
    def extra_args(self) -> Field:
        return self.cluster["apiServer"]["extraArgs"]

    @property
    def init_endpoint(self) -> Field:
        return self.init["localAPIEndpoint"]

    @property
    def join_endpoint(self) -> Field:
        return self.join["controlPlane"]["localAPIEndpoint"]

    @property
    def bootstrap_token(self) -> Field:
        return self.join["discovery"]["bootstrapToken"]


def find_documents(roots: Iterable[Field], absent: Field) -> Documents:
    by_kind: dict[str, Field] = {}
    for root in roots:
        kind, version = root["kind"].required(), root["apiVersion"].required()
        if kind not in _KINDS:
            continue
        if version not in _VERSIONS:
            raise root["apiVersion"].refuse(
                f"of {kind} is {version}, not v1beta3 or v1beta4; run `kubeadm config migrate`"
            )
        if kind in by_kind:
            raise root["kind"].refuse(f"is {kind} twice, which kubeadm refuses")
        by_kind[kind] = root
    return Documents(*(by_kind.get(kind, absent) for kind in _KINDS))


def is_v1beta4(document: Field) -> bool:
    """From this version on, extraArgs is a list."""
    return document["apiVersion"].raw() == _VERSIONS[1]


def named_args(args: Field) -> list[tuple[str, Field]]:
    """The entries of an extraArgs, in either version's form."""
    if isinstance(args.value, list):
        return [(item["name"].raw(), item["value"]) for item in args.each()]
    return list(args.entries().items())


def _load(text: str, place: str) -> tuple[list[Field], Documents]:
    roots = [Field(value, place) for value in load_all(text, place)]
    documents = find_documents(roots, Field(None, place))
    if documents.is_empty:
        raise InputError(f"{place} is not a kubeadm configuration: it has none of {', '.join(_KINDS)}")
    return roots, documents


def _load_for_edit(text: str, place: str, kind: str) -> tuple[int, Documents]:
    """With the position of this kind's document in the text."""
    roots, documents = _load(text, place)
    kinds = [root["kind"].required() for root in roots]
    if kind not in kinds:
        raise InputError(f"{place} has no {kind}")
    return kinds.index(kind), documents


def _api_server_args(documents: Documents) -> list[tuple[str, Field]]:
    args = documents.extra_args
    if args.value and isinstance(args.value, list) != is_v1beta4(documents.cluster):
        raise args.refuse("must be a mapping in v1beta3, and a list of names and values in v1beta4")
    return named_args(args)


def _port(port: Field) -> int | None:
    # kubeadm writes 0 for a port that was not set.
    if (text := port.text()) in (None, "0"):
        return None
    try:
        return parse_port(text)
    except InputError as error:
        raise port.refuse(f"is wrong: {error}") from None


def _seconds(duration: str) -> float | None:
    """One of Go's durations, such as 8760h0m0s."""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", duration):
        return None
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_DURATION_PART, duration)) or None


def read_kubeadm(text: str, place: str) -> KubeadmConfig:
    _, documents = _load(text, place)
    local = documents.init_endpoint if documents.init_endpoint.value else documents.join_endpoint
    return KubeadmConfig(
        has_cluster=documents.cluster.value is not None,
        control_plane_endpoint=documents.endpoint.address(),
        cert_sans=[san for item in documents.cert_sans.each() if (san := item.text())],
        bind_port=_port(local["bindPort"]),
        discovery_endpoint=documents.bootstrap_token["apiServerEndpoint"].address(),
        kubernetes_version=documents.kubernetes_version.text(),
        dns_domain=documents.dns_domain.text(),
        pod_subnets=documents.cluster["networking"]["podSubnet"].raw().replace(",", " ").split(),
        api_server_args=flag_values([f"--{name}={value.raw()}" for name, value in _api_server_args(documents)]),
        certificate_validity=_seconds(documents.cluster["certificateValidityPeriod"].raw()),
        ca_validity=_seconds(documents.cluster["caCertificateValidityPeriod"].raw()),
    )


def _set_address(text: str, index: int, old: Field, endpoint: str) -> list[Edit]:
    return [] if same_endpoint(old.raw(), endpoint) else set_scalar(text, old.place, old.path, endpoint, index)


def set_endpoint(text: str, place: str, endpoint: str) -> list[Edit]:
    index, documents = _load_for_edit(text, place, "ClusterConfiguration")
    return _set_address(text, index, documents.endpoint, endpoint)


def set_discovery_endpoint(text: str, place: str, endpoint: str) -> list[Edit]:
    index, documents = _load_for_edit(text, place, "JoinConfiguration")
    token = documents.bootstrap_token
    if not token.value:
        raise token.refuse("is not used; this node finds its cluster through a kubeconfig file")
    return _set_address(text, index, token["apiServerEndpoint"], endpoint)


def change_sans(text: str, place: str, add: Iterable[str] = (), remove: Iterable[str] = ()) -> list[Edit]:
    """A SAN in both `add` and `remove` is kept."""
    index, documents = _load_for_edit(text, place, "ClusterConfiguration")
    sans = documents.cert_sans
    present = [host_key(item.text() or "") for item in sans.each()]
    added = dict.fromkeys(map(canonical_host, add))
    removed = set(map(host_key, remove)) - set(added)
    dropped = {position for position, san in enumerate(present) if san in removed}
    return change_list(text, place, sans.path, [san for san in added if san not in present], dropped, index)


def set_api_server_arg(text: str, place: str, name: str, value: str) -> list[Edit]:
    index, documents = _load_for_edit(text, place, "ClusterConfiguration")
    args = documents.extra_args
    present = [item for key, item in _api_server_args(documents) if key == name]
    if len(present) > 1:
        raise args.refuse(f"has {name} {len(present)} times; leave one")
    if present:
        return set_scalar(text, place, present[0].path, value, index)
    if is_v1beta4(documents.cluster):
        return change_list(text, place, args.path, [{"name": name, "value": value}], document=index)
    return set_scalar(text, place, (*args.path, name), value, index)
