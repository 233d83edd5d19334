"""What kubeadm accepts and does, whichever installer calls it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from ...module_utils._errors import InputError
from .._base.address import as_ip, canonical_host, split_address, without_empty_port
from .model import Endpoint, Problems, Version

LOCAL_MODE_GATE = "ControlPlaneKubeletLocalMode"
LOCAL_MODE_FROM = (1, 33)

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")


def _is_host(text: str) -> bool:
    return (bool(as_ip(text)) and "%" not in text) or (len(text) <= 253 and bool(_SUBDOMAIN.fullmatch(text)))


def service_names(dns_domain: str) -> list[str]:
    return ["kubernetes", "kubernetes.default", "kubernetes.default.svc", f"kubernetes.default.svc.{dns_domain}"]


def accepted_sans(names: Iterable[str], variable: str, problems: Problems) -> list[str]:
    """The names that kubeadm takes, in canonical form. The others become a problem."""
    accepted, refused = [], []
    for name in filter(None, names):
        wildcard = name.startswith("*.") and not as_ip(name[2:])
        if _is_host(name[2:].lower() if wildcard else name.lower()):
            accepted.append(canonical_host(name))
        else:
            refused.append(repr(name))
    if refused:
        problems.error(
            "san-rejected",
            variable,
            f"kubeadm refuses {', '.join(refused)} as a certificate name. Change {variable} so that each entry is "
            "one DNS name or IP address, with no port, brackets, comma, underscore or trailing dot.",
        )
    return accepted


def _accepts_endpoint(written: str) -> bool:
    found = re.fullmatch(r"\[(.*)\]:([0-9]{0,10})", written) or re.fullmatch(r"([^:]*):([0-9]{0,10})", written)
    return _is_host(found[1]) and (not found[2] or 0 < int(found[2]) < 65536) if found else _is_host(written)


def read_endpoint(written: str, variable: str, problems: Problems) -> Endpoint | None:
    """A controlPlaneEndpoint. One that kubeadm refuses is a problem, and is still read if its meaning is plain."""
    endpoint = None
    with suppress(InputError):
        host, port = split_address(without_empty_port(written))
        endpoint = Endpoint(host, port or (443 if "://" in written else None), variable)
    if not _accepts_endpoint(written):
        shown = "this value" if "@" in written else repr(written)
        problems.error(
            "endpoint-rejected",
            variable,
            f"kubeadm refuses {shown} as controlPlaneEndpoint. Change {variable}: the host must be an IP address or "
            "a lower-case DNS name with no scheme, path, underscore or trailing dot, an IPv6 address needs brackets "
            "before a port, and the port must be between 1 and 65535.",
        )
    return endpoint


def check_spelling(endpoint: Endpoint, problems: Problems) -> None:
    """Warn of an endpoint that is valid, but probably not what its author meant."""
    host, variable = endpoint.host, endpoint.source
    if not endpoint.port and re.search(r":[0-9]*(443|6443|8443)$", host):
        problems.warning(
            "endpoint-ambiguous",
            variable,
            f"{host} is read as one IPv6 address with no port. If it ends in a port, write {variable} as "
            "[address]:port.",
        )
    elif re.fullmatch(r"[0-9.]+", host) and not as_ip(host):
        problems.warning(
            "endpoint-ambiguous",
            variable,
            f"{host} is no IPv4 address, so it is taken as a DNS name. Check {variable}.",
        )


def kubelet_is_local(version: Version | None, gate: bool | None, variable: str, problems: Problems) -> bool | None:
    """Whether a control-plane kubelet dials its own node's API server."""
    if gate is None:
        return version >= LOCAL_MODE_FROM if version else None
    if version and version < (1, 31):
        problems.error(
            "kubeadm-config-rejected",
            variable,
            f"kubeadm knows {LOCAL_MODE_GATE} from 1.31. Remove it from {variable}.",
        )
    return gate
