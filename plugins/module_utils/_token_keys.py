"""The keys with which this node's API server signs and verifies service account tokens. Only public halves leave."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TypedDict

from ._api import node_api
from ._errors import ApiwireError, StepError
from ._files import digest, encode, read_text
from ._journal import Action
from ._layout import Layout
from ._parallel import describe
from ._signing import openssl

JWKS = "/openid/v1/jwks"
_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----[A-Za-z0-9+/=\s]+-----END \1-----")
_PUBLIC = ("PUBLIC KEY", "RSA PUBLIC KEY", "CERTIFICATE")


class KeyFile(TypedDict, total=False):
    path: str
    # Why it cannot be read. It then has no further key.
    error: str
    # In PEM, a public key or a certificate for each key in it.
    keys: list[str]
    changed: float
    # What an edit that appends to it needs.
    length: int
    digest: str


class TokenKeys(TypedDict, total=False):
    """Empty on a worker."""

    # The API server's, and then the controller manager's for the tokens in Secrets.
    signing: list[KeyFile]
    verifying: list[KeyFile]
    # The ids of the keys that the running API server accepts. It publishes none if its issuer is no https URL.
    served: list[str]


def _public_half(label: str, block: str) -> str:
    return block if label in _PUBLIC else openssl(["pkey", "-pubout", "-in"], "/dev/stdin", encode(block)).decode()


def _read(path: str) -> KeyFile:
    try:
        text, changed = read_text(path), os.stat(path).st_ctime
        blocks = [(match[1], match[0]) for match in _BLOCK.finditer(text)]
        keys = [_public_half(label, block) for label, block in blocks if label.endswith(("PRIVATE KEY", *_PUBLIC))]
    except (OSError, ApiwireError) as error:
        return {"path": path, "error": describe(error)}
    return {"path": path, "keys": keys, "changed": changed, "length": len(text), "digest": digest(text)}


def _served(layout: Layout) -> list[str]:
    api = node_api(layout.own_server or "", layout.kubeconfigs.get("admin", ""), layout.seconds)
    return [key["kid"] for key in api.request("GET", JWKS)["keys"]]


def read_token_keys(layout: Layout, _: object) -> TokenKeys:
    if layout.other_layout or not layout.api_server_flags:
        return {}
    flags = layout.api_server_flags[0]
    for_secrets = layout.flag_of("controller-manager", "service-account-private-key-file")
    signing = dict.fromkeys([flags.get("service-account-signing-key-file"), for_secrets])
    found: TokenKeys = {
        "signing": [_read(path) for path in signing if path],
        "verifying": [_read(path) for path in flags.get("service-account-key-file", "").split(",") if path],
    }
    with contextlib.suppress(ApiwireError):
        found["served"] = _served(layout)
    return found


def accepts_keys(layout: Layout, spec: Action) -> None:
    if missing := set(spec["keys"]) - set(_served(layout)):
        raise StepError(f"the API server does not accept the service account key {min(missing)}")
