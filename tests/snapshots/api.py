"""The API's objects, by path."""

import re
from copy import deepcopy
from urllib.parse import parse_qsl, unquote

from .product import ApiError


def path_of(item):
    version, kind, metadata = item["apiVersion"], item["kind"].lower(), item["metadata"]
    namespace = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    resource = kind if kind.endswith("s") else f"{kind}s"
    return f"/{'apis' if '/' in version else 'api'}/{version}{namespace}/{resource}/{metadata['name']}"


def resource(version, kind, name, labels=None, **fields):
    """An object. Its `name` is NAMESPACE/NAME if it has a namespace."""
    namespace, _, name = name.rpartition("/")
    metadata = {
        "name": name,
        **({"namespace": namespace} if namespace else {}),
        **({"labels": labels} if labels else {}),
    }
    return {"apiVersion": version, "kind": kind, "metadata": {**metadata, **fields.pop("metadata", {})}, **fields}


def _field(item, path):
    for key in path.split("."):
        item = item.get(key, {})
    return item


def _is_selected(item, selectors):
    def terms(name):
        return (term.split("=") for term in selectors.get(name, "").split(",") if term)

    labels = item["metadata"].get("labels", {})
    has_labels = all(
        labels.get(key) == value[0] if value else key.removeprefix("!") not in labels
        for key, *value in terms("labelSelector")
    )
    return has_labels and all(_field(item, key) == value for key, value in terms("fieldSelector"))


class Api:
    """Stands in for the collection's client."""

    def __init__(self, cluster):
        self._cluster = cluster

    def _check(self, path):
        if failure := self._cluster.failures.get(path):
            status, message = failure
            raise ApiError(f"{path}: {message} (HTTP {status})" if status else message, status, message)

    def request(self, method, path, body=None):
        path = unquote(path.partition("?")[0])
        self._check(path)
        if path not in self._cluster.objects:
            raise ApiError(f"{path}: not found (HTTP 404)", 404, "404 page not found")
        return deepcopy(self._cluster.objects[path])

    def items(self, path, size=None):
        path, _, query = path.partition("?")
        self._check(path)
        resources = f"/{path.rpartition('/')[2]}/"
        for own, item in sorted(entry for entry in self._cluster.objects.items() if resources in entry[0]):
            parent = own.rpartition("/")[0]
            if path in (parent, re.sub(r"/namespaces/[^/]+(?=/)", "", parent)) and _is_selected(
                item, dict(parse_qsl(query))
            ):
                yield deepcopy(item)
