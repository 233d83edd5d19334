"""Cut what may be secret out of a field that is otherwise wanted. A query's `shape` names one of these.

A field that is meant for certificates often has a key pasted in with them, and a URL's path can hold a token.
"""

from __future__ import annotations

import base64
import re
from typing import Any, Callable

from ._files import CERTIFICATE, digest
from ._mask_rules import only_certificates


def _certificates(encoded: str) -> str:
    try:
        text = base64.b64decode(encoded).decode("latin-1")
    except ValueError:
        return ""
    return "".join(f"{block}\n" for block in CERTIFICATE.findall(text) if only_certificates(block))


def _callers(found: dict[str, Any]) -> None:
    """Each caBundle becomes its certificates and the digest of the whole, and each URL loses its path."""
    spec = found.get("spec") or {}
    hooks = [*(found.get("webhooks") or []), (spec.get("conversion") or {}).get("webhook") or {}]
    for config in [spec, *(hook.get("clientConfig") or {} for hook in hooks)]:
        if config.get("caBundle"):
            config["caBundle"] = {"pem": _certificates(config["caBundle"]), "digest": digest(config["caBundle"])}
        if config.get("url"):
            config["url"] = "https://" + re.split(r"[/?#]", config["url"].partition("://")[2])[0].rpartition("@")[2]


def _secret(found: dict[str, Any]) -> None:
    data = found.get("data") or {}
    found["data"] = {key: _certificates(data[key]) for key in ("tls.crt", "ca.crt") if data.get(key)}


SHAPES: dict[str, Callable[[dict[str, Any]], None]] = {"callers": _callers, "secret": _secret}
