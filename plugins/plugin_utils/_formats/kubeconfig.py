"""Read a kubeconfig, refusing what client-go refuses, and change its server, CA or certificate."""

from __future__ import annotations

import base64
from dataclasses import dataclass

from ...module_utils._errors import InputError
from ...module_utils._files import CERTIFICATE, Edit, decode, encode
from ...module_utils._kubeconfig import listed, select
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


def check_unique(entries: list[Field], kind: str) -> None:
    names = set()
    for name in (entry["name"] for entry in entries):
        if name.raw() in names and not is_masked(name.value):
            raise name.refuse(f"is a second {kind} named {name.raw()!r}, which kubectl refuses")
        names.add(name.raw())


def flag(setting: Field) -> bool:
    if not isinstance(setting.value, bool | None):
        raise setting.refuse("must be true or false, without quotes")
    return bool(setting.value)


def embed(pem: str) -> str:
    return base64.b64encode(encode(pem)).decode()


def embedded(data: Field) -> str:
    try:
        # Go's decoder passes over line ends, but not spaces.
        return decode(base64.b64decode(data.raw().replace("\r", "").replace("\n", ""), validate=True))
    except ValueError:
        raise data.refuse("is not base64: it has spaces in it, or is truncated") from None


def data_or_file(holder: Field, key: str) -> tuple[Field, Field]:
    """A CA, certificate or key is embedded in `key`-data, or is in the file that `key` names."""
    data, reference = holder[f"{key}-data"], holder[key]
    if data.raw().strip() and reference.raw().strip():
        raise holder.refuse(f"has both {key} and {key}-data, which kubectl refuses")
    return data, reference


def _whole_entries(root: Field, kind: str) -> list[Field]:
    # Cut short before its name, an entry must not pass for cluster-info's, whose name is "".
    entries = [entry for entry in listed(root, kind) if entry["name"].value is not None]
    for entry in entries:
        if not isinstance(entry["name"].value, str):
            raise entry["name"].refuse("is not text, which kubectl refuses; put it in quotes")
    check_unique(entries, kind)
    return entries


def _is_cut_short(user: Field) -> bool:
    """kubectl writes a user with no credentials as {}."""
    return user.value != {} and all(item.value is None for item in user.entries().values())


def _select(text: str, place: str, context_name: str | None) -> tuple[Field, Field]:
    """The cluster and user in use."""
    root = Field(load_first(text, place), place)
    if root["kind"].raw() not in ("", "Config") or not root["clusters"].each():
        raise InputError(f"{place} is not a kubeconfig, or is truncated: it has no clusters")
    if root["apiVersion"].raw() not in ("", "v1"):
        raise root["apiVersion"].refuse("must be v1")
    context, cluster, user = select([root], context_name, _whole_entries, lambda reference: reference.text() or "")
    if context.value is None and context.name:
        raise InputError(f"{place} has no context named {context.name!r}")
    if cluster.value is None:
        cause = f"no cluster named {cluster.name!r}" if context.name else "no current-context; it may be truncated"
        raise InputError(f"{place} has {cause}")
    if user.name and (user.value is None or _is_cut_short(user.value)):
        raise InputError(f"{place} has no user named {user.name!r}; it may be truncated")
    return cluster.value, user.value or Field(None, place)


def _certificates(data: Field) -> str | None:
    if is_masked(data.value):
        raise data.refuse("was masked, since it is broken or holds more than certificates, such as a private key")
    if not data.raw().strip():
        return None
    blocks = CERTIFICATE.findall(embedded(data))
    if not blocks:
        raise data.refuse("holds no whole PEM certificate")
    return "".join(block.replace("\r\n", "\n") + "\n" for block in blocks)


def _embedded_or_path(holder: Field, key: str) -> tuple[str | None, str | None]:
    data, reference = data_or_file(holder, key)
    return _certificates(data), reference.text()


def read_kubeconfig(text: str, place: str, context: str | None = None) -> Kubeconfig:
    cluster, user = _select(text, place, context)
    ca_pem, ca_path = _embedded_or_path(cluster, "certificate-authority")
    cert_pem, cert_path = _embedded_or_path(user, "client-certificate")
    if (cert_pem or cert_path) and not (user["client-key"].value or user["client-key-data"].value):
        raise user.refuse("has a client certificate but no key; the file may be truncated")
    insecure, proxy = flag(cluster["insecure-skip-tls-verify"]), cluster["proxy-url"]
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
        insecure=insecure,
    )


def set_server(text: str, place: str, server: str, context: str | None = None) -> list[Edit]:
    field = _select(text, place, context)[0]["server"]
    return [] if same_server(field.raw(), server) else set_scalar(text, place, field.path, server)


def set_client_certificate(text: str, place: str, pem: str) -> list[Edit]:
    """Replace the embedded certificate. A chain that follows it stays."""
    data = _select(text, place, None)[1]["client-certificate-data"]
    chain = CERTIFICATE.findall(_certificates(data) or "")[1:]
    return set_scalar(text, place, data.path, embed("".join(block.strip() + "\n" for block in [pem, *chain])))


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
    return set_scalar(text, place, data.path, embed("".join(block + "\n" for block in blocks)))
