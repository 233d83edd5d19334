"""Have one API server call every kubelet.

A request for nodes/NAME/proxy takes the API server's own choice of address, its route, its trust and its credential,
as `kubectl logs` does. So that decides whether the path works. A probe from the API server's node only says why not.
"""

from __future__ import annotations

import contextlib
import json
import time
from functools import partial
from typing import Any, Callable, Iterable, NamedTuple, TypedDict
from urllib.parse import quote

from ._api import Api, ApiError, seconds_of
from ._errors import ApiwireError
from ._files import read_text
from ._layout import Layout
from ._parallel import run_all
from ._probe import ProbeRequest, ProbeResult, run_probe, source_address
from ._scan import Tree, Unreadable
from ._survey import read_certificate

AT_ONCE = 16
# Each failure can cost a time-out, and those after so many would only repeat them.
MOST_FAILURES = 100
LONGEST = 240
# Before a failed call is made again. A kubelet, or the API server that it asks about its caller, may be restarting.
_PAUSE = 2
# Unlike /healthz it passes on any kubelet that lets the caller in.
PING = "/healthz/ping"
DEFAULT_TYPES = "Hostname,InternalDNS,InternalIP,ExternalDNS,ExternalIP"
# The smallest answer in which a kubelet says which node it is.
_SUMMARY = "/stats/summary?only_cpu_and_memory=true"
_NODES = "/api/v1/nodes"
_CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_SERVING_CSRS = f"{_CSRS}?fieldSelector=spec.signerName%3Dkubernetes.io%2Fkubelet-serving"
_VIRTUAL = ("virtual-kubelet", "kwok")
_USUAL_TYPES = "InternalIP,ExternalIP,Hostname"


class Target(NamedTuple):
    """Where an API server looks for a Node's kubelet. The first two are empty if the Node has no such address."""

    address_type: str
    host: str
    port: int

    @property
    def server(self) -> str:
        return f"https://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Direct(TypedDict, total=False):
    """The same call, made from the API server's node with the API server's credential."""

    probe: ProbeResult
    # The address that it comes from.
    source: str
    # What the API server's container has for the name. The kubelet copied /etc/hosts there when the container started.
    pinned: list[str]


class Failure(TypedDict, total=False):
    address_type: str
    host: str
    port: int
    # 0 if no answer came in time.
    status: int
    # Whether that is the kubelet's answer, and not the API server's report that it got none.
    from_kubelet: bool
    message: str
    # Or else the Node whose kubelet answered.
    answered_by: str
    direct: Direct


class PendingRequest(TypedDict):
    name: str
    created: float


class Calls(TypedDict, total=False):
    """Each list holds names of Nodes, and each Node is in `failed` or in one of the first five."""

    reached: list[str]
    # Reached, but the kubelet did not say which node it is.
    unidentified: list[str]
    not_ready: list[str]
    virtual: list[str]
    untried: list[str]
    failed: dict[str, Failure]
    # Why the caller may not use nodes/proxy.
    forbidden: str
    # By address, the live Nodes that have the same one.
    shared: dict[str, list[str]]
    # By Node, its newest request for a serving certificate, if nobody has decided on that. Absent if none can be read.
    pending: dict[str, PendingRequest]
    # Whether an egress selector sends the calls through a tunnel.
    tunnel: bool
    # The CAs of --kubelet-certificate-authority.
    authority: str


def target_of(node: dict[str, Any], preferred_types: str) -> Target:
    status = node.get("status", {})
    port = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port") or 10250
    for address_type in preferred_types.split(","):
        for entry in status.get("addresses") or []:
            if entry["type"] == address_type:
                return Target(address_type, entry["address"], port)
    return Target("", "", port)


def _readiness(node: dict[str, Any]) -> str:
    """True or False as its kubelet says, or Unknown once that has gone silent."""
    conditions = node.get("status", {}).get("conditions") or []
    return next((str(condition["status"]) for condition in conditions if condition["type"] == "Ready"), "Unknown")


def _failure(error: ApiError) -> Failure:
    """An API server answers with a Status, and a kubelet in plain text. So may a gateway that forbids the request."""
    if not error.body.startswith("{"):
        from_kubelet = error.body.startswith("Forbidden (user=") if error.status == 403 else bool(error.status)
        return {"status": error.status, "from_kubelet": from_kubelet, "message": error.body[:300] or "no answer"}
    message = str(error)
    with contextlib.suppress(ValueError, LookupError):
        message = json.loads(error.body)["message"]
    return {"status": error.status, "from_kubelet": False, "message": message[:300]}


def _pending_requests(api: Api) -> dict[str, PendingRequest]:
    """A kubelet that waits asks again every 15 minutes, and takes only the answer to its last request."""
    pending: dict[str, PendingRequest] = {}
    newest: dict[str, float] = {}
    for request in api.items(_SERVING_CSRS):
        node = request["spec"].get("username", "").partition("system:node:")[2]
        created = seconds_of(request["metadata"]["creationTimestamp"])
        if node and created >= newest.get(node, 0):
            newest[node] = created
            pending[node] = {"name": request["metadata"]["name"], "created": created}
            if request.get("status", {}).get("conditions"):
                del pending[node]
    return pending


class Caller:
    """One API server's calls. `directly` repeats a call that failed, where that can be done."""

    def __init__(self, api: Api, preferred_types: str, directly: Callable[[Target], Direct] | None = None) -> None:
        self._api, self._types, self._directly = api, preferred_types, directly
        self._deadline = time.monotonic() + LONGEST
        self._forbidden = ""
        self._failed: dict[str, Failure] = {}
        # For each Node that did not fail, the list of Calls that it belongs in.
        self._outcomes: dict[str, str] = {}

    def call_all(self, pause: float = _PAUSE) -> Calls:
        targets: dict[str, Target] = {}
        for node in self._api.items(_NODES):
            name = node["metadata"]["name"]
            if node["metadata"].get("labels", {}).get("type") in _VIRTUAL:
                self._outcomes[name] = "virtual"
            elif _readiness(node) == "Unknown":
                self._outcomes[name] = "not_ready"
            else:
                self._outcomes[name], targets[name] = "untried", target_of(node, self._types)
        self._for_each(targets, self._call_first)
        if self._failed:
            time.sleep(pause)
            self._for_each(self._failed, self._call_again)
        return self._result(targets)

    def _for_each(self, names: Iterable[str], work: Callable[[str], None]) -> None:
        waiting = iter(list(names))

        def lane() -> None:
            for name in waiting:
                if time.monotonic() < self._deadline:
                    work(name)

        for error in run_all([lane] * AT_ONCE, self._deadline - time.monotonic()):
            if isinstance(error, Exception) and not isinstance(error, TimeoutError):
                raise error

    def _call(self, name: str) -> Failure | None:
        proxy = f"{_NODES}/{quote(name)}/proxy"
        try:
            self._api.request("GET", proxy + PING)
        except ApiError as error:
            # Its `ok` is no JSON.
            if error.status != 200:
                return _failure(error)
        try:
            answered_by = self._api.request("GET", proxy + _SUMMARY).get("node", {}).get("nodeName")
        except ApiError:
            answered_by = None
        if answered_by and answered_by != name:
            return {"answered_by": str(answered_by)[:253]}
        self._outcomes[name] = "reached" if answered_by else "unidentified"
        return None

    def _call_first(self, name: str) -> None:
        if self._forbidden or len(self._failed) >= MOST_FAILURES or not (failure := self._call(name)):
            return
        if failure.get("status") == 403 and not failure["from_kubelet"]:
            self._forbidden = failure["message"]
        else:
            self._failed[name] = failure

    def _call_again(self, name: str) -> None:
        failure = self._call(name)
        # What is not confirmed stays untried.
        del self._failed[name]
        if not failure or failure.get("status") == 429:
            return
        try:
            # This also shows that it was not the API server that kept silent.
            nodes = list(self._api.items(f"{_NODES}?fieldSelector=metadata.name%3D{quote(name)}"))
        except ApiError:
            return
        if not nodes or _readiness(nodes[0]) != "True":
            self._outcomes[name] = "not_ready"
            return
        target = target_of(nodes[0], self._types)
        failure.update({"address_type": target.address_type, "host": target.host, "port": target.port})
        if self._directly and target.host:
            with contextlib.suppress(ApiwireError):
                failure["direct"] = self._directly(target)
        self._failed[name] = failure

    def _result(self, targets: dict[str, Target]) -> Calls:
        failed = {name: failure for name, failure in sorted(self._failed.items()) if "host" in failure}

        def those(outcome: str) -> list[str]:
            return [name for name, own in self._outcomes.items() if own == outcome and name not in failed]

        by_address: dict[str, list[str]] = {}
        for name, target in targets.items():
            if target.host:
                by_address.setdefault(target.server, []).append(name)
        calls: Calls = {
            "reached": those("reached"),
            "unidentified": those("unidentified"),
            "not_ready": those("not_ready"),
            "virtual": those("virtual"),
            "untried": those("untried"),
            "failed": failed,
            "forbidden": self._forbidden,
            "shared": {server: names for server, names in by_address.items() if len(names) > 1},
        }
        with contextlib.suppress(ApiError):
            calls["pending"] = _pending_requests(self._api)
        return calls


def is_tunnelled(egress_config: str) -> bool:
    """Whether an EgressSelectorConfiguration has a proxy for the cluster's network. One for etcd alone does not."""
    try:
        selections = [entry for root in Tree(egress_config).documents for entry in root["egressSelections"].each()]
    except Unreadable:
        return True
    return any(
        entry["name"].raw().lower() == "cluster" and entry["connection"]["proxyProtocol"].raw() != "Direct"
        for entry in selections
    )


def _call_directly(layout: Layout, target: Target) -> Direct:
    flags = layout.api_server_flags[0]
    request: ProbeRequest = {"server": target.server, "path": PING}
    if flags.get("kubelet-client-certificate") and flags.get("kubelet-client-key"):
        request["pair"] = [flags["kubelet-client-certificate"], flags["kubelet-client-key"]]
    direct: Direct = {"probe": run_probe(request, layout.seconds)}
    with contextlib.suppress(OSError, IndexError):
        direct["source"] = source_address(direct["probe"]["addresses"][0], target.port)
    for process in layout.processes:
        if process.name == "apiserver":
            with contextlib.suppress(OSError, ApiwireError):
                text = read_text(f"/proc/{process.pid}/root/etc/hosts").lower()
                lines = (line.partition("#")[0].split() for line in text.splitlines())
                direct["pinned"] = [words[0] for words in lines if target.host.lower() in words[1:]]
    return direct


def call_from_node(layout: Layout, _: dict[str, Any]) -> Calls:
    """Through this node's own API server. Empty on a node that has none."""
    if layout.other_layout or not layout.own_server:
        return {}
    api, flags = layout.open_api(), layout.api_server_flags[0]
    if api.server != layout.own_server:
        raise ApiError(f"{layout.own_server} does not answer {api.identity}")
    tunnel = "egress-selector-config-file" in flags
    with contextlib.suppress(OSError, ApiwireError):
        tunnel = tunnel and is_tunnelled(read_text(flags["egress-selector-config-file"]))
    types = flags.get("kubelet-preferred-address-types") or DEFAULT_TYPES
    calls = Caller(api, types, None if tunnel else partial(_call_directly, layout)).call_all()
    calls["tunnel"] = tunnel
    if calls["failed"] and flags.get("kubelet-certificate-authority"):
        calls["authority"] = read_certificate(flags["kubelet-certificate-authority"], None).get("pem", "")
    return calls


def call_through_api(layout: Layout, _: dict[str, Any]) -> Calls:
    """Through whichever API server answers. Its flags are not known, so kubeadm's order of addresses stands in."""
    return Caller(layout.open_api(), _USUAL_TYPES).call_all()
