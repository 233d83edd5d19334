"""Read and change a kubeadm configuration, v1beta3 or v1beta4."""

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

_GROUP = "kubeadm.k8s.io/"
_VERSIONS = (f"{_GROUP}v1beta3", f"{_GROUP}v1beta4")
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
    api_server_args: dict[str, str] = field(default_factory=dict)
    """Values that no check reads are masked."""
    certificate_validity: float | None = None
    """In seconds."""


def _documents(text: str, place: str) -> dict[str, tuple[int, Field]]:
    found: dict[str, tuple[int, Field]] = {}
    for index, value in enumerate(load_all(text, place)):
        root = Field(value, place)
        kind, version = root["kind"].required(), root["apiVersion"].required()
        if kind not in _KINDS:
            continue
        if version not in _VERSIONS:
            raise InputError(f"{place}: {kind} is {version}, not v1beta3 or v1beta4; run `kubeadm config migrate`")
        if kind in found:
            raise InputError(f"{place} holds {kind} twice, which kubeadm refuses")
        found[kind] = index, root
    if not found:
        raise InputError(f"{place} is not a kubeadm configuration: it has none of {', '.join(_KINDS)}")
    return found


def _document(text: str, place: str, kind: str) -> tuple[int, Field]:
    documents = _documents(text, place)
    if kind not in documents:
        raise InputError(f"{place} has no {kind}")
    return documents[kind]


def _lists_args(cluster: Field) -> bool:
    return cluster["apiVersion"].value != _VERSIONS[0]


def _args(cluster: Field) -> list[tuple[str, Field]]:
    args = cluster["apiServer"]["extraArgs"]
    if args.value and isinstance(args.value, list) != _lists_args(cluster):
        raise args.refuse("must be a mapping in v1beta3, and a list of names and values in v1beta4")
    if isinstance(args.value, list):
        return [(item["name"].raw(), item["value"]) for item in args.each()]
    return list(args.entries().items())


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
    documents = _documents(text, place)
    cluster, init, join = (documents[kind][1] if kind in documents else Field(None, place) for kind in _KINDS)
    local = init["localAPIEndpoint"] if init["localAPIEndpoint"].value else join["controlPlane"]["localAPIEndpoint"]
    return KubeadmConfig(
        has_cluster=cluster.value is not None,
        control_plane_endpoint=cluster["controlPlaneEndpoint"].address(),
        cert_sans=[name for item in cluster["apiServer"]["certSANs"].each() if (name := item.text())],
        bind_port=_port(local["bindPort"]),
        discovery_endpoint=join["discovery"]["bootstrapToken"]["apiServerEndpoint"].address(),
        kubernetes_version=cluster["kubernetesVersion"].text(),
        dns_domain=cluster["networking"]["dnsDomain"].text(),
        api_server_args=flag_values([f"--{name}={value.raw()}" for name, value in _args(cluster)]),
        certificate_validity=_seconds(cluster["certificateValidityPeriod"].raw()),
    )


def _set_address(text: str, index: int, found: Field, endpoint: str) -> list[Edit]:
    return [] if same_endpoint(found.raw(), endpoint) else set_scalar(text, found.place, found.path, endpoint, index)


def set_endpoint(text: str, place: str, endpoint: str) -> list[Edit]:
    index, cluster = _document(text, place, "ClusterConfiguration")
    return _set_address(text, index, cluster["controlPlaneEndpoint"], endpoint)


def set_discovery_endpoint(text: str, place: str, endpoint: str) -> list[Edit]:
    index, join = _document(text, place, "JoinConfiguration")
    token = join["discovery"]["bootstrapToken"]
    if not token.value:
        raise token.refuse("is not used; this node finds its cluster through a kubeconfig file")
    return _set_address(text, index, token["apiServerEndpoint"], endpoint)


def change_sans(text: str, place: str, add: Iterable[str] = (), remove: Iterable[str] = ()) -> list[Edit]:
    """A name in both `add` and `remove` is kept."""
    index, cluster = _document(text, place, "ClusterConfiguration")
    sans = cluster["apiServer"]["certSANs"]
    present = [host_key(item.text() or "") for item in sans.each()]
    wanted = dict.fromkeys(map(canonical_host, add))
    unwanted = set(map(host_key, remove)) - set(wanted)
    dropped = {position for position, name in enumerate(present) if name in unwanted}
    return change_list(text, place, sans.path, [name for name in wanted if name not in present], dropped, index)


def set_api_server_arg(text: str, place: str, name: str, value: str) -> list[Edit]:
    index, cluster = _document(text, place, "ClusterConfiguration")
    args = cluster["apiServer"]["extraArgs"]
    found = [item for key, item in _args(cluster) if key == name]
    if len(found) > 1:
        raise args.refuse(f"has {name} {len(found)} times; leave one")
    if found:
        return set_scalar(text, place, found[0].path, value, index)
    if _lists_args(cluster):
        return change_list(text, place, args.path, [{"name": name, "value": value}], document=index)
    return set_scalar(text, place, (*args.path, name), value, index)
