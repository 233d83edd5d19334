"""Search the cluster's ConfigMaps and workloads for the API server's addresses.

These objects are other people's and may hold anything. So the search is made where the API is read, and all that
leaves is where an address was found: the object's name and owner, and the name of the key or variable.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from typing import Any, Dict, Iterable, Iterator, NamedTuple, TypedDict
from urllib.parse import quote

from ._api import Api, ApiError
from ._errors import ApiwireError
from ._journal import run_summaries
from ._layout import Layout
from ._mentions import SERVICE_HOST, SERVICE_PORT, Known, Match, as_host, as_port, is_api_setting, join
from ._queries import project
from ._scan import flag_items

CONFIGMAPS = "/api/v1/configmaps"
# The pods of the other kinds have one of these labels, so the API server leaves them out.
_OWN_PODS = quote("!pod-template-hash,!controller-revision-hash,!job-name")
WORKLOADS = {
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "Deployment": "/apis/apps/v1/deployments",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "CronJob": "/apis/batch/v1/cronjobs",
    "Job": "/apis/batch/v1/jobs",
    "Pod": f"/api/v1/pods?labelSelector={_OWN_PODS}",
}
# These say what the cluster's addresses are, and have rules of their own.
_RECORDS = (("kube-system", "kubeadm-config"), ("kube-system", "kube-proxy"), ("kube-public", "cluster-info"))
_ENDPOINT = re.compile(r"""(?m)^\s*(?:server|controlPlaneEndpoint): *["']?([^\s"']+)""")
_SANS = re.compile(r"(?m)^ *certSANs:\n((?: *- .*\n?)+)")
_REFERENCE = re.compile(r"\$\$|\$\(([^()]+)\)")
_MIRROR = "kubernetes.io/config.mirror"
# A ConfigMap can be 1 MiB, and a reply 64.
_CONFIGMAP_PAGE = 50
_LONGEST_VALUE = 1024
MOST_PER_ADDRESS, MOST_USERS = 100, 20
Item = Dict[str, Any]


class SearchRequest(TypedDict):
    addresses: list[str]
    owner_fields: list[list[str]]


class Mention(TypedDict, total=False):
    # Kind/namespace/name of the object that holds the value, and the fields that show who owns it.
    subject: str
    metadata: dict[str, Any]
    # A ConfigMap's key, or a container with its variable. With no variable it is on the command line.
    key: str
    container: str
    variable: str
    host: str
    port: int | None
    # Whether the setting's name says that it is an API server's, and whether host and port are one text.
    is_api: bool
    is_whole: bool
    # Of KUBERNETES_SERVICE_HOST: the workloads that get it, and the port's key if the same ConfigMap has that.
    overrides: list[str]
    port_key: str
    # One of those workloads has pods on the host's network.
    on_host: bool
    # The workloads that are given the value, and have pods or will have.
    users: list[str]


class SecretReference(TypedDict):
    subject: str
    variable: str
    secret: str


class Failure(TypedDict):
    path: str
    status: int
    error: str


class SearchResult(TypedDict):
    addresses: list[str]
    mentions: list[Mention]
    # By address, how many more there are.
    more: dict[str, int]
    secrets: list[SecretReference]
    failures: list[Failure]


class _Value(NamedTuple):
    text: str
    # The ConfigMap's name and key, or the Secret's name, that it comes from.
    configmap: str = ""
    key: str = ""
    secret: str = ""


def _subject(kind: str, item: Item) -> str:
    return f"{kind}/{item['metadata']['namespace']}/{item['metadata']['name']}"


def _recorded(api: Api) -> tuple[list[str], list[str], list[str]]:
    """The endpoints that the cluster records, its API servers, and the further names in their certificates."""
    endpoints, servers, names = [], [], []
    for namespace, name in _RECORDS:
        with contextlib.suppress(ApiError):
            configmap = api.request("GET", f"/api/v1/namespaces/{namespace}/configmaps/{name}")
            for text in (configmap.get("data") or {}).values():
                endpoints += _ENDPOINT.findall(text)
                names += [word.strip("\"'") for listed in _SANS.findall(text) for word in listed.split()]
    with contextlib.suppress(ApiError):
        published = api.request("GET", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
        for endpoint in published.get("endpoints") or []:
            servers += [join(endpoint["addresses"][0], port["port"]) for port in published.get("ports") or []]
    return endpoints, servers, names


def _pod_spec(kind: str, item: Item) -> Item:
    spec = item.get("spec") or {}
    if kind == "CronJob":
        spec = spec.get("jobTemplate", {}).get("spec", {})
    return spec if kind == "Pod" else spec.get("template", {}).get("spec", {})


def _has_ended(item: Item) -> bool:
    status = item.get("status") or {}
    conditions = {entry.get("type") for entry in status.get("conditions") or [] if entry.get("status") == "True"}
    return status.get("phase") in ("Succeeded", "Failed") or not conditions.isdisjoint(("Complete", "Failed"))


def _is_skipped(kind: str, item: Item) -> bool:
    """What will not run again; a Job that its CronJob stands for; and the servers, which name their own addresses."""
    metadata = item["metadata"]
    if _MIRROR in (metadata.get("annotations") or {}):
        return bool(metadata["name"].startswith(("kube-apiserver-", "etcd-")))
    owners = {owner.get("kind") for owner in metadata.get("ownerReferences") or []}
    return kind in ("Job", "Pod") and (_has_ended(item) or "CronJob" in owners)


def _configmaps_of(pod: Item, containers: list[Item]) -> set[str]:
    sources = [volume.get("configMap") for volume in pod.get("volumes") or []]
    for volume in pod.get("volumes") or []:
        sources += [source.get("configMap") for source in (volume.get("projected") or {}).get("sources") or []]
    for container in containers:
        sources += [source.get("configMapRef") for source in container.get("envFrom") or []]
        sources += [(entry.get("valueFrom") or {}).get("configMapKeyRef") for entry in container.get("env") or []]
    return {source.get("name", "") for source in sources if source}


def _expand(text: str, variables: dict[str, _Value]) -> _Value:
    """As the kubelet replaces $(NAME). One that it does not know stays as it is."""
    used = [variables[name] for name in _REFERENCE.findall(text) if name in variables]
    if secret := next((value.secret for value in used if value.secret), ""):
        return _Value("", secret=secret)
    return _Value(_REFERENCE.sub(lambda match: variables[match[1]].text if match[1] in variables else match[0], text))


class _Search:
    def __init__(self, known: Known, owner_fields: list[list[str]]) -> None:
        self.known, self.owner_fields = known, owner_fields
        self.mentions: dict[tuple[Any, ...], Mention] = {}
        self.secrets: list[SecretReference] = []
        # By ConfigMap: the values that a variable could take, who owns it, and who is given it.
        self.values: dict[str, dict[str, str]] = {}
        self.owners: dict[str, dict[str, Any]] = {}
        self.users: dict[str, list[str]] = {}

    def _add(self, place: Mention, match: Match) -> Mention:
        key = (place["subject"], place.get("key"), place.get("container"), place.get("variable"), match.host)
        if match.port:
            # A container may have the port for a host that its ConfigMap holds alone.
            self.mentions.pop((*key, None), None)
        new: Mention = {**place, "host": match.host, "port": match.port, "is_whole": match.is_whole, "is_api": False}
        mention = self.mentions.setdefault((*key, match.port), new)
        mention["is_api"] |= match.is_api
        return mention

    def _owner(self, item: Item) -> dict[str, Any]:
        return {key: value for key, value in project(item, self.owner_fields).get("metadata", {}).items() if value}

    def configmap(self, item: Item) -> None:
        subject, data = _subject("ConfigMap", item), item.get("data") or {}
        self.values[subject] = {key: text if len(text) <= _LONGEST_VALUE else "" for key, text in data.items()}
        self.owners[subject] = self._owner(item)
        if (item["metadata"]["namespace"], item["metadata"]["name"]) not in _RECORDS:
            for key, match in self.known.find(data.items()):
                self._add({"subject": subject, "metadata": self.owners[subject], "key": key}, match)

    def _variables(self, namespace: str, container: Item) -> dict[str, _Value]:
        """Of two with one name the later counts, and `env` comes after `envFrom`."""
        variables = {}
        for source in container.get("envFrom") or []:
            configmap = f"ConfigMap/{namespace}/{(source.get('configMapRef') or {}).get('name')}"
            for key, text in self.values.get(configmap, {}).items():
                variables[source.get("prefix", "") + key] = _Value(text, configmap, key)
        for entry in container.get("env") or []:
            source = entry.get("valueFrom") or {}
            if reference := source.get("configMapKeyRef"):
                configmap, key = f"ConfigMap/{namespace}/{reference.get('name')}", reference["key"]
                if key in self.values.get(configmap, {}):
                    variables[entry["name"]] = _Value(self.values[configmap][key], configmap, key)
            elif reference := source.get("secretKeyRef"):
                variables[entry["name"]] = _Value("", secret=reference.get("name", ""))
            else:
                variables[entry["name"]] = _expand(entry.get("value") or "", variables)
        return variables

    def _place(self, own: Mention, name: str, value: _Value) -> Mention:
        if value.configmap:
            return {"subject": value.configmap, "metadata": self.owners[value.configmap], "key": value.key}
        return {**own, "variable": name}

    def _override(self, own: Mention, variables: dict[str, _Value], on_host: bool) -> None:
        """client-go connects to these two in place of the `kubernetes` Service, so any address there counts."""
        host, port = variables.pop(SERVICE_HOST, _Value("")), variables.pop(SERVICE_PORT, _Value("443"))
        with contextlib.suppress(ApiwireError):
            match = Match(as_host(host.text), as_port(port.text), is_api=True, is_whole=False)
            mention = self._add(self._place(own, SERVICE_HOST, host), match)
            overrides = mention.setdefault("overrides", [])
            if own["subject"] not in overrides and len(overrides) < MOST_USERS:
                overrides.append(own["subject"])
            mention["on_host"] = mention.get("on_host", False) or on_host
            if port.configmap and port.configmap == host.configmap:
                mention["port_key"] = port.key

    def _container(self, own: Mention, namespace: str, container: Item, on_host: bool) -> None:
        variables = self._variables(namespace, container)
        words = [_expand(word, variables).text for part in ("command", "args") for word in container.get(part) or []]
        for name, value in variables.items():
            if value.secret and (name == SERVICE_PORT or is_api_setting(name)):
                reference: SecretReference = {"subject": own["subject"], "variable": name, "secret": value.secret}
                if reference not in self.secrets[-MOST_USERS:]:
                    self.secrets.append(reference)
        self._override(own, variables, on_host)
        if "cp_enable" in variables:
            # kube-vip serves this address, and does not connect to it.
            variables = {name: value for name, value in variables.items() if name not in ("address", "vip_address")}
        flags = {index: (f"--{name}", value) for name, value, index in flag_items(words)}
        arguments = [flags.get(index, ("", word)) for index, word in enumerate(words)]
        settings = [*((name, value.text) for name, value in variables.items()), *arguments]
        for name, match in self.known.find(settings):
            self._add(self._place(own, name, variables[name]) if name in variables else own, match)

    def workload(self, kind: str, item: Item) -> None:
        if _is_skipped(kind, item):
            return
        subject, namespace, pod = _subject(kind, item), item["metadata"]["namespace"], _pod_spec(kind, item)
        containers = [*(pod.get("containers") or []), *(pod.get("initContainers") or [])]
        spec = item.get("spec") or {}
        users = [] if spec.get("replicas") == 0 or spec.get("suspend") else [subject]
        for name in _configmaps_of(pod, containers):
            self.users.setdefault(f"ConfigMap/{namespace}/{name}", []).extend(users)
        own: Mention = {"subject": subject, "metadata": self._owner(item), "users": users}
        on_host = bool(users and pod.get("hostNetwork"))
        for container in containers:
            self._container({**own, "container": container.get("name", "")}, namespace, container, on_host)

    def result(self, failures: list[Failure]) -> SearchResult:
        counts: Counter[str] = Counter()
        mentions = []
        for mention in self.mentions.values():
            address = join(mention["host"], mention["port"])
            counts[address] += 1
            if counts[address] <= MOST_PER_ADDRESS:
                mention.setdefault("users", self.users.get(mention["subject"], [])[:MOST_USERS])
                mentions.append(mention)
        return {
            "addresses": sorted(join(*address) for address in self.known.addresses),
            "mentions": mentions,
            "more": {
                address: count - MOST_PER_ADDRESS for address, count in counts.items() if count > MOST_PER_ADDRESS
            },
            "secrets": self.secrets,
            "failures": failures,
        }


def _listed(api: Api, path: str, failures: list[Failure], **page: int) -> Iterator[Item]:
    try:
        yield from api.items(path, **page)
    except ApiError as error:
        failures.append({"path": path.partition("?")[0], "status": error.status, "error": str(error)})


def search_api(api: Api, addresses: Iterable[str], owner_fields: list[list[str]]) -> SearchResult:
    """Look for these addresses, and for those that the cluster records. One page is in memory at a time."""
    endpoints, servers, names = _recorded(api)
    search = _Search(Known([*addresses, *endpoints], servers, names), owner_fields)
    failures: list[Failure] = []
    for item in _listed(api, CONFIGMAPS, failures, size=_CONFIGMAP_PAGE):
        search.configmap(item)
    for kind, path in WORKLOADS.items():
        for item in _listed(api, path, failures):
            search.workload(kind, item)
    return search.result(failures)


def search_cluster(layout: Layout, spec: SearchRequest) -> SearchResult:
    """The journal has the addresses that earlier moves left, which spares this node a second visit."""
    if layout.other_layout:
        raise ApiError(f"this is a {layout.other_layout} node")
    moves = (run for run in run_summaries(layout.state_dir) if run.get("job") == "migrate")
    left = [server for run in moves for server in run.get("left", [])]
    return search_api(layout.open_api(), [*spec["addresses"], *left], spec["owner_fields"])
