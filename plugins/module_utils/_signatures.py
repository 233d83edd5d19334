"""Check cluster-info's signatures as a joining node does. That takes the tokens, so it is done where they are read."""

from __future__ import annotations

import base64
import hashlib
import hmac
import time

from ._api import Api, seconds_of

TOKENS = "/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io%2Ftoken"
SIGNING_TAKES = 5


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def unsigned_tokens(api: Api) -> list[str]:
    """The ids of live bootstrap tokens with which a join would fail."""
    secrets = list(api.items(TOKENS))
    data = api.request("GET", "/api/v1/namespaces/kube-public/configmaps/cluster-info").get("data") or {}
    unsigned = []
    for secret in secrets:
        token = {key: base64.b64decode(value).decode() for key, value in (secret.get("data") or {}).items()}
        expired = bool(token.get("expiration")) and seconds_of(token["expiration"]) < time.time()
        if expired or token.get("usage-bootstrap-signing") != "true" or not {"token-id", "token-secret"} <= set(token):
            continue
        written = data.get(f"jws-kubeconfig-{token['token-id']}", "")
        if not written and time.time() - seconds_of(secret["metadata"]["creationTimestamp"]) < SIGNING_TAKES:
            continue
        header, _, signature = written.partition("..")
        signed = f"{header}.{_base64url(data.get('kubeconfig', '').encode())}".encode()
        if signature != _base64url(hmac.new(token["token-secret"].encode(), signed, hashlib.sha256).digest()):
            unsigned.append(token["token-id"])
    return unsigned
