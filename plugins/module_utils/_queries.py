"""Read the API from a node, and let only the fields that were asked for leave it.

A query's `shape` cuts what may be secret out of a field that is otherwise wanted: a field for certificates often has
a key pasted in with them, and a URL's path can hold a token.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import http.client
import json
import re
import time
from functools import partial
from typing import Any, Callable, Sequence, TypedDict

from ._api import PAGE, Api, ApiError, node_api, seconds_of
from ._credentials import authority_of, client_context
from ._errors import ApiwireError, StepError
from ._files import CERTIFICATE, digest
from ._layout import Layout
from ._mask import mask_object
from ._mask_fields import KNOWN_OBJECTS, only_certificates
from ._parallel import LONGEST_READING, describe, run_all
from ._probe import host_and_port

AT_ONCE = 8
PAUSE = 2
TOKENS = "/api/v1/namespaces/kube-system/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io%2Ftoken"
SIGNING_TAKES = 5


class Query(TypedDict, total=False):
    path: str
    method: str
    body: Any
    # Whether it is a list, and the size of its pages.
    list: bool
    page: int
    # Which items count: by name, by the start of the name, or by the keys to a field that they have.
    names: Sequence[str]
    prefixes: Sequence[str]
    having: Sequence[str]
    # The fields that may leave the node, each dotted or as a list of keys, and whether they need no mask.
    keep: Sequence[str | Sequence[str]]
    public: bool
    # The known objects that apiwire_extra_locations names.
    extra: Sequence[str]
    shape: str
    # Add the digest of each key of `data`; give a failure's body, even that of a 404.
    digests: bool
    show_failure: bool


class QueriesRequest(TypedDict):
    queries: dict[str, Query]


class KubeletQueriesRequest(QueriesRequest):
    server: str
    credential: str


class LeasesRequest(TypedDict):
    # By list and then by name, the renewTime that was seen.
    leases: dict[str, dict[str, str]]
    seconds: float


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


def project(value: Any, paths: list[list[str]]) -> Any:
    """Keep only these paths. A list is looked through."""
    if [] in paths or not isinstance(value, (dict, list)):
        return value
    if isinstance(value, list):
        return [project(item, paths) for item in value]
    heads = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {head: project(value[head], [path[1:] for path in paths if path[0] == head]) for head in heads}


def _is_wanted(item: dict[str, Any], query: Query) -> bool:
    """Whether its name is among the query's `names` or has one of its `prefixes`, and `having` leads to a field."""
    if query.get("names") and item["metadata"]["name"] not in query["names"]:
        return False
    if "prefixes" in query and not item["metadata"]["name"].startswith(tuple(query["prefixes"])):
        return False
    value: Any = item
    for key in query.get("having", []):
        value = value.get(key) if isinstance(value, dict) else None
    return value is not None


def _is_extra(found: dict[str, Any], query: Query) -> bool:
    """Whether apiwire_extra_locations names it, or the workload that made this pod.

    That is the only reason to read an object that is not known.
    """
    metadata = found.get("metadata") or {}
    name = metadata.get("name", "")
    for owner in metadata.get("ownerReferences", []) if "containers" in (found.get("spec") or {}) else ():
        name = owner["name"].rpartition("-")[0] if owner["kind"] == "ReplicaSet" else owner["name"]
    return name not in KNOWN_OBJECTS or name in query.get("extra", [])


def _reduce(found: dict[str, Any], query: Query) -> dict[str, Any]:
    paths = [path.split(".") if isinstance(path, str) else list(path) for path in query.get("keep", [[]])]
    kept: dict[str, Any] = project(found, paths)
    # Unless the query lists fields that it knows to be public, they pass through the mask.
    if not (query.get("public") and "keep" in query):
        kept = mask_object(kept, paths, "keep" in query and _is_extra(found, query))
    if "shape" in query:
        SHAPES[query["shape"]](kept)
    if query.get("digests"):
        kept["digests"] = {key: digest(value) for key, value in (found.get("data") or {}).items()}
    return kept


def run_query(api: Api, query: Query) -> dict[str, Any]:
    """`{"object": ...}` (None if absent), `{"items": [...]}` for a `list`, or `{"error": ..., "status": ...}`."""
    try:
        if query.get("list"):
            items = api.items(query["path"], query.get("page", PAGE))
            return {"items": [_reduce(item, query) for item in items if _is_wanted(item, query)]}
        return {"object": _reduce(api.request(query.get("method", "GET"), query["path"], query.get("body")), query)}
    except ApiError as error:
        if error.status == 404 and not query.get("show_failure"):
            return {"items": []} if query.get("list") else {"object": None}
        shown = {"body": error.body} if query.get("show_failure") else {}
        return {"error": str(error), "status": error.status, **shown}


def run_queries(api: Api, queries: dict[str, Query]) -> dict[str, Any]:
    """Run named queries, a few at a time so as to be gentle with an API server that may be struggling."""
    distinct = list({json.dumps(query, sort_keys=True): query for query in queries.values()}.items())
    results: dict[str, Any] = {}

    def lane(number: int) -> None:
        for key, query in distinct[number::AT_ONCE]:
            results[key] = run_query(api, query)

    failures = [error for error in run_all([partial(lane, n) for n in range(AT_ONCE)], LONGEST_READING) if error]
    missing = {"error": describe(failures[0]) if failures else "", "status": 0}
    return {name: results.get(json.dumps(query, sort_keys=True), missing) for name, query in queries.items()}


def read_as_kubelet(layout: Layout, spec: KubeletQueriesRequest) -> dict[str, Any]:
    """A kubelet may read kubeadm-config and the ConfigMaps of its pods. cluster-info is for anonymous clients only."""
    server, credential, queries = spec["server"], spec["credential"], spec["queries"]
    results = run_queries(node_api(server, credential, layout.seconds), queries)
    if results.get("cluster-info", {}).get("status") == 403:
        with contextlib.suppress(OSError, ApiwireError):
            context = client_context(authority_of(credential))
            host, port = host_and_port(server)
            connect = partial(http.client.HTTPSConnection, host, port, timeout=layout.seconds, context=context)
            anonymous = Api(server, "anonymous", connect, layout.seconds)
            results.update(run_queries(anonymous, {"cluster-info": queries["cluster-info"]}))
    return {"results": results}


def watch_leases(layout: Layout, spec: LeasesRequest) -> dict[str, Any]:
    """The leases that are still as they were seen after `seconds`."""
    api, waiting = layout.open_api(), dict(spec["leases"])
    deadline = time.monotonic() + spec["seconds"]
    while True:
        last = time.monotonic() > deadline
        for path, seen in waiting.items():
            if seen:
                now = {item["metadata"]["name"]: item.get("spec", {}).get("renewTime") for item in api.items(path)}
                waiting[path] = {name: renewed for name, renewed in seen.items() if now.get(name, "") == renewed}
        if last or not any(waiting.values()):
            return {"stale": {path: sorted(seen) for path, seen in waiting.items()}}
        time.sleep(PAUSE)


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


def cluster_info_signed(layout: Layout, _: object) -> None:
    """The controller manager has signed the new text. Until it has, a join fails."""
    stale = unsigned_tokens(layout.open_api())
    if stale:
        raise StepError(f"cluster-info is not yet signed for {len(stale)} token(s); is a controller manager leading?")
