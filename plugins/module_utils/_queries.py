"""Read API objects, and let only the fields that were asked for leave the place where they were read."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from ._api import PAGE, Api, ApiError
from ._files import digest
from ._mask import mask_object
from ._mask_fields import KNOWN_OBJECTS
from ._parallel import describe, run_all
from ._shapes import SHAPES

AT_ONCE = 8
LONGEST = 300


def project(value: Any, paths: list[list[str]]) -> Any:
    """Keep only these paths. A list is looked through."""
    if [] in paths or not isinstance(value, (dict, list)):
        return value
    if isinstance(value, list):
        return [project(item, paths) for item in value]
    heads = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {head: project(value[head], [path[1:] for path in paths if path[0] == head]) for head in heads}


def _is_wanted(item: dict[str, Any], query: dict[str, Any]) -> bool:
    """Whether its name is among the query's `names` or has one of its `prefixes`, and `having` leads to a field."""
    if query.get("names") and item["metadata"]["name"] not in query["names"]:
        return False
    if "prefixes" in query and not item["metadata"]["name"].startswith(tuple(query["prefixes"])):
        return False
    value: Any = item
    for key in query.get("having", []):
        value = value.get(key) if isinstance(value, dict) else None
    return value is not None


def _is_extra(found: dict[str, Any], query: dict[str, Any]) -> bool:
    """Whether apiwire_extra_locations names it, or the workload that made this pod.

    That is the only reason to read an object that is not known. The query's `extra` lists any known ones that it names.
    """
    metadata = found.get("metadata") or {}
    name = metadata.get("name", "")
    for owner in metadata.get("ownerReferences", []) if "containers" in (found.get("spec") or {}) else ():
        name = owner["name"].rpartition("-")[0] if owner["kind"] == "ReplicaSet" else owner["name"]
    return name not in KNOWN_OBJECTS or name in query.get("extra", [])


def _reduce(found: dict[str, Any], query: dict[str, Any]) -> dict[str, Any]:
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


def run_query(api: Api, query: dict[str, Any]) -> dict[str, Any]:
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


def run_queries(api: Api, queries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Run named queries, a few at a time so as to be gentle with an API server that may be struggling."""
    distinct = list({json.dumps(query, sort_keys=True): query for query in queries.values()}.items())
    results: dict[str, Any] = {}

    def lane(number: int) -> None:
        for key, query in distinct[number::AT_ONCE]:
            results[key] = run_query(api, query)

    failures = [error for error in run_all([partial(lane, n) for n in range(AT_ONCE)], LONGEST) if error]
    missing = {"error": describe(failures[0]) if failures else "", "status": 0}
    return {name: results.get(json.dumps(query, sort_keys=True), missing) for name, query in queries.items()}
