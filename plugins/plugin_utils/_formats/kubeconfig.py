"""Read a kubeconfig as client-go does, and change its server or CA."""

from __future__ import annotations

import base64
from dataclasses import dataclass

from ...module_utils._errors import InputError
from ...module_utils._files import CERTIFICATE, Edit
from ...module_utils._mask import is_masked
from .fields import Field, same_server
from .yaml_text import load_first, set_scalar


@dataclass(frozen=True)
class Kubeconfig:
    server: str
    tls_server_name: str | None = None
    proxy_url: str | None = None
    """Any credentials in it are masked."""
    ca_pem: str | None = None
    ca_path: str | None = None
    cert_pem: str | None = None
    cert_path: str | None = None
    key_path: str | None = None
    insecure: bool = False


def _named(root: Field, kind: str, name: str) -> Field | None:
    found: dict[str, Field] = {}
    for entry in root[f"{kind}s"].each():
        label = entry["name"]
        if label.value is None:
            continue  # Cut short before its name, an entry must not pass for cluster-info's, whose name is "".
        if not isinstance(label.value, str):
            raise label.refuse("is not text, which client-go refuses; put it in quotes")
        if label.raw() in found and not is_masked(label.value):
            raise label.refuse(f"is a second {kind} named {label.raw()!r}, which client-go refuses")
        found[label.raw()] = entry
    return found[name][kind] if name in found else None


def _is_cut_short(user: Field) -> bool:
    """kubectl writes a user with no credentials as {}."""
    return user.value != {} and all(item.value is None for item in user.entries().values())


def _select(text: str, place: str, context: str | None) -> tuple[Field, Field]:
    """The cluster and user in use. With no context both names are empty, which is cluster-info's form."""
    root = Field(load_first(text, place), place)
    if root["kind"].raw() not in ("", "Config") or not root["clusters"].each():
        raise InputError(f"{place} is not a kubeconfig, or is truncated: it has no clusters")
    if root["apiVersion"].raw() not in ("", "v1"):
        raise root["apiVersion"].refuse("must be v1")
    name = context or root["current-context"].text() or ""
    chosen = _named(root, "context", name)
    if chosen is None and name:
        raise InputError(f"{place} has no context named {name!r}")
    cluster_name, user_name = (chosen[key].text() or "" if chosen else "" for key in ("cluster", "user"))
    cluster = _named(root, "cluster", cluster_name)
    if cluster is None:
        cause = f"no cluster named {cluster_name!r}" if name else "no current-context; it may be truncated"
        raise InputError(f"{place} has {cause}")
    user = _named(root, "user", user_name)
    if user_name and (user is None or _is_cut_short(user)):
        raise InputError(f"{place} has no user named {user_name!r}; it may be truncated")
    return cluster, user or Field(None, place)


def _certificates(data: Field) -> str | None:
    if is_masked(data.value):
        raise data.refuse("was masked, since it is broken or holds more than certificates, such as a private key")
    if not data.raw().strip():
        return None
    try:
        # Go's decoder passes over line ends, but not spaces.
        pem = base64.b64decode(data.raw().replace("\r", "").replace("\n", ""), validate=True).decode("latin-1")
    except ValueError:
        raise data.refuse("is not base64: it has spaces in it, or is truncated") from None
    blocks = CERTIFICATE.findall(pem)
    if not blocks:
        raise data.refuse("holds no whole PEM certificate")
    return "".join(block.replace("\r\n", "\n") + "\n" for block in blocks)


def _embedded_or_path(holder: Field, key: str) -> tuple[str | None, str | None]:
    pem, path = _certificates(holder[f"{key}-data"]), holder[key].text()
    if pem and path:
        raise holder.refuse(f"has both {key} and {key}-data, which client-go refuses")
    return pem, path


def read_kubeconfig(text: str, place: str, context: str | None = None) -> Kubeconfig:
    cluster, user = _select(text, place, context)
    ca_pem, ca_path = _embedded_or_path(cluster, "certificate-authority")
    cert_pem, cert_path = _embedded_or_path(user, "client-certificate")
    if (cert_pem or cert_path) and not (user["client-key"].value or user["client-key-data"].value):
        raise user.refuse("has a client certificate but no key; the file may be truncated")
    insecure, proxy = cluster["insecure-skip-tls-verify"], cluster["proxy-url"]
    if not isinstance(insecure.value, bool | None):
        raise insecure.refuse("must be true or false, without quotes")
    has_credentials = "@" in proxy.raw() and not is_masked(proxy.raw().rpartition("@")[2])
    return Kubeconfig(
        server=cluster["server"].address() or cluster["server"].required(),
        tls_server_name=cluster["tls-server-name"].text(),
        proxy_url=proxy.raw().strip() if has_credentials else proxy.text(),
        ca_pem=ca_pem,
        ca_path=ca_path,
        cert_pem=cert_pem,
        cert_path=cert_path,
        key_path=user["client-key"].text(),
        insecure=bool(insecure.value),
    )


def set_server(text: str, place: str, server: str, context: str | None = None) -> list[Edit]:
    field = _select(text, place, context)[0]["server"]
    return [] if same_server(field.raw(), server) else set_scalar(text, place, field.path, server)


def set_client_certificate(text: str, place: str, pem: str) -> list[Edit]:
    """Replace the embedded certificate. A chain that follows it stays."""
    data = _select(text, place, None)[1]["client-certificate-data"]
    chain = CERTIFICATE.findall(_certificates(data) or "")[1:]
    encoded = base64.b64encode("".join(block.strip() + "\n" for block in [pem, *chain]).encode()).decode()
    return set_scalar(text, place, data.path, encoded)


def set_ca(text: str, place: str, pem: str) -> list[Edit]:
    cluster, _ = _select(text, place, None)
    if path := cluster["certificate-authority"].text():
        raise cluster.refuse(f"takes its CA from {path}; change that file instead")
    blocks = CERTIFICATE.findall(pem)
    if not blocks or len(blocks) != pem.count("-----BEGIN"):
        raise InputError(f"{place}: the new CA must be PEM that holds certificates and nothing else")
    data = cluster["certificate-authority-data"]
    try:
        if "".join((_certificates(data) or "").split()) == "".join("".join(blocks).split()):
            return []
    except InputError:
        pass  # Broken data is what the new CA replaces.
    encoded = base64.b64encode("".join(block + "\n" for block in blocks).encode()).decode()
    return set_scalar(text, place, data.path, encoded)
