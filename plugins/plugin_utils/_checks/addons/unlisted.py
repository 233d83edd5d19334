"""Copies of the address in places that no table lists. They are named and tried, and never rewritten."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from ....module_utils._mentions import SERVICE_HOST, join
from ....module_utils._search import Mention
from ..._base.address import LOCALHOST, Address
from ..._base.settings import CONFIGMAP
from ..._base.text import counted, some
from ..._cluster.cluster import Cluster, derived
from ..._cluster.context import Goal
from ..._cluster.intent import intent
from ..._cluster.owners import HELM, Owner, owner_of
from ..._cluster.path import NO_HANDSHAKE, Kind, Path, State
from ..._cluster.requests import Request
from ..endpoint.diagnosis import SLOW
from ..finding import ERROR, UNKNOWN, WARNING, Finding, FixStep, OutOfScope, rule
from ..kubectl import kubectl, make_it_last, patch, restart
from .copies import addon_addresses, is_the_service
from .objects import secret_environments
from .search import left_by_moves, mentions, search_error, search_result
from .table import service_variables

RULE = "unlisted-copy"
_SEARCH = "copies of the address in other ConfigMaps and workloads"
_MOST_PROBED = 20
_RESTARTABLE = ("DaemonSet", "Deployment", "StatefulSet")


@dataclass(frozen=True, eq=False)
class Unlisted:
    """One object's mentions of one address."""

    subject: str
    host: str
    # None where only the host is written.
    port: int | None
    mentions: list[Mention]

    @property
    def written(self) -> str:
        return join(self.host, self.port)

    @property
    def address(self) -> Address | None:
        return Address(self.host, self.port) if self.port else None

    @property
    def users(self) -> list[str]:
        return list(dict.fromkeys(user for mention in self.mentions for user in mention["users"]))

    @property
    def is_used_as_api_server(self) -> bool:
        return bool(self.users) and any(mention["is_api"] for mention in self.mentions)

    @property
    def owner(self) -> Owner | None:
        return owner_of(self.mentions[0]["metadata"])

    @property
    def static_on(self) -> str | None:
        """The Node, if it is a static pod."""
        owners = self.mentions[0]["metadata"].get("ownerReferences", [])
        return next((owner["name"] for owner in owners if owner["kind"] == "Node"), None)

    def names(self, address: Address) -> bool:
        same_host = self.host == address.host or (self.host in LOCALHOST and address.host in LOCALHOST)
        return same_host and self.port in (None, address.port)


@derived
def unlisted_copies(cluster: Cluster) -> list[Unlisted]:
    listed: dict[str, list[Address]] = {}
    for copy in addon_addresses(cluster).copies:
        if copy.address:
            listed.setdefault(copy.subject, []).append(copy.address)
    alike: dict[tuple[str, str, int | None], list[Mention]] = {}
    for mention in mentions(cluster):
        alike.setdefault((mention["subject"], mention["host"], mention["port"]), []).append(mention)
    return [
        copy
        for copy in (Unlisted(*key, same) for key, same in alike.items())
        if not any(map(copy.names, listed.get(copy.subject, [])))
        if not (copy.address and is_the_service(cluster, copy.address))
    ]


@derived
def _present(cluster: Cluster) -> list[Address]:
    meant = intent(cluster)
    shared = (meant.endpoint, meant.local, meant.balancer, *meant.aliases, *meant.candidates)
    staying = () if cluster.context.goal is Goal.MOVE else (meant.recorded, meant.declared)
    return [address for address in (*shared, *staying, *cluster.api_servers) if address]


@derived
def _former(cluster: Cluster) -> list[Address]:
    """With the one that a move is about to leave."""
    addresses = (*left_by_moves(cluster), intent(cluster).recorded)
    return [address for address in addresses if address and address not in _present(cluster)]


def _is_present(cluster: Cluster, copy: Unlisted) -> bool:
    # On a control-plane node, loopback is the API server itself, whatever the endpoint is.
    if copy.static_on in cluster.api_servers.values() and copy.names(Address("localhost", cluster.bind_port)):
        return True
    return any(map(copy.names, _present(cluster))) or copy.written in cluster.context.declared.external_endpoints


def _is_former(cluster: Cluster, copy: Unlisted) -> bool:
    return not _is_present(cluster, copy) and any(map(copy.names, _former(cluster)))


def _is_suspect(cluster: Cluster, copy: Unlisted) -> bool:
    """Whether a probe could show a fault. A node's loopback and its DNS are not those of a pod."""
    if _is_present(cluster, copy) or copy.host in LOCALHOST or ".svc." in f"{copy.host}.":
        return False
    return copy.is_used_as_api_server or _is_former(cluster, copy)


@derived
def _probed(cluster: Cluster) -> dict[Address, list[Path]]:
    """From two nodes, so that one node's own trouble is not blamed on a copy. The address may be another cluster's,
    so no credential is presented."""
    hosts = list(cluster.nodes)
    suspects = (copy for copy in unlisted_copies(cluster) if _is_suspect(cluster, copy))
    ours_first = sorted(suspects, key=lambda copy: not _is_own_host(cluster, copy))
    addresses = list(dict.fromkeys(copy.address for copy in ours_first if copy.address))[:_MOST_PROBED]
    return {
        address: [Path(Kind.API_SERVER, host, address, cluster.trust) for host in dict.fromkeys(hosts[:1] + hosts[-1:])]
        for address in addresses
    }


def _request(path: Path) -> Request:
    return Request(path.place, f"unlisted {path.address}", path.probe(), optional=True)


def _failure(cluster: Cluster, path: Path) -> str | None:
    reach = path.judge(cluster.reading(path.place, _request(path).name) or {})
    fails = all(attempt.state in (*NO_HANDSHAKE, State.WRONG_NAME) for attempt in reach.attempts)
    # A name that is not the cluster's may be one that only pods resolve.
    unknown_name = reach.state is State.UNRESOLVED and path.address.host not in _own_hosts(cluster)
    return reach.worst.why if fails and not unknown_name else None


def collect_probes(cluster: Cluster) -> Iterator[Request]:
    for paths in _probed(cluster).values():
        # While the first node gets an answer, the other is spared a second visit.
        yield from map(_request, paths if paths and _failure(cluster, paths[0]) else paths[:1])


def _why_dead(cluster: Cluster, copy: Unlisted) -> str | None:
    paths = _probed(cluster).get(copy.address, []) if copy.address and _is_suspect(cluster, copy) else []
    failures = [_failure(cluster, path) for path in paths]
    return failures[0] if failures and all(failures) else None


@derived
def _own_hosts(cluster: Cluster) -> set[str]:
    return {address.host for address in (*_present(cluster), *_former(cluster))}


def _is_own_host(cluster: Cluster, copy: Unlisted) -> bool:
    return copy.host in _own_hosts(cluster)


def _field(mention: Mention) -> str:
    if "key" in mention:
        return f"the key {mention['key']}"
    return f"{mention.get('variable', 'the command line')} of container {mention['container']}"


def _fields(copy: Unlisted) -> str:
    return some(list(dict.fromkeys(map(_field, copy.mentions))))


def _where(copy: Unlisted) -> str:
    users = [user for user in copy.users if user != copy.subject]
    given = f", which is given to {some(users)}" if users else ""
    return f"in {_fields(copy)}{given}"


def _edit(copy: Unlisted, to: Address) -> str:
    if all(mention.get("variable") == SERVICE_HOST for mention in copy.mentions):
        containers = (mention["container"] for mention in copy.mentions)
        return " && ".join(kubectl(copy.subject, "set env", "-c", name, *service_variables(to)) for name in containers)
    if all("port_key" in mention for mention in copy.mentions):
        data = {mention["key"]: to.host for mention in copy.mentions}
        data.update({mention["port_key"]: str(to.port) for mention in copy.mentions})
        return patch(copy.subject, {"data": data})
    if all(mention["is_whole"] for mention in copy.mentions):
        old = copy.written.translate({ord(mark): f"\\{mark}" for mark in ".[]"})
        script = shlex.quote(rf"s/(^|[^[:alnum:]._-]){old}([^[:alnum:]]|$)/\1{to}\2/gI")
        return f"{kubectl(copy.subject, 'get', '-o', 'yaml')} | sed -E {script} | kubectl replace -f -"
    return kubectl(copy.subject, "edit")


def _fix(copy: Unlisted, to: Address) -> tuple[str, list[FixStep]]:
    kind, owner, change = copy.subject.partition("/")[0], copy.owner, f"Point {_fields(copy)} at {to}"
    if copy.subject.rpartition("/")[2].startswith("kube-vip"):
        # The endpoint may be the address that it has yet to announce.
        return f"Point {_fields(copy)} at its own node's API server.", []
    if copy.static_on:
        return f"{change}, in the static pod's manifest on {copy.static_on}.", []
    # Helm leaves a patch alone until its next upgrade.
    if owner and owner.tool != HELM:
        return f"{change}, in {owner.source}. {owner} would undo a patch.", []
    if kind in ("Job", "Pod"):
        return f"{change}. A {kind} cannot be changed, so create it again.", []
    steps = [FixStep("Change it.", _edit(copy, to))]
    steps += (restart(user) for user in copy.users if kind == CONFIGMAP and user.startswith(_RESTARTABLE))
    return f"{change}.", [*steps, *make_it_last(owner)]


def _finding(cluster: Cluster, copy: Unlisted, dead: str | None) -> Finding:
    meant = intent(cluster)
    to = None if meant.candidates else meant.endpoint
    cause = f"It has {copy.written} as an API server's address."
    if _is_former(cluster, copy):
        cause = f"It has {copy.written}, which the cluster has left."
    cause += f" {dead}." if dead else " Whatever connects to that fails once it is closed."
    fix, steps = _fix(copy, to) if to else ("Declare the endpoint with apiwire_endpoint.", [])
    # Elsewhere it may be another cluster's address, which a pod with a network of its own does reach.
    on_host = any(mention.get("on_host") for mention in copy.mentions)
    is_broken = dead and copy.is_used_as_api_server and (on_host or _is_own_host(cluster, copy))
    if not is_broken:
        fix += f" If it is meant to stay, add {RULE}:{copy.subject} to apiwire_ignore."
    return Finding(
        RULE,
        ERROR if is_broken else WARNING,
        copy.subject,
        cause,
        fix,
        expected=str(to) if to else None,
        found=copy.written,
        steps=steps,
        same_cause=("wrong server", copy.address or copy.host, not dead),
    )


def _unread(cluster: Cluster) -> dict[str, str]:
    """By workload, the Secret that may give it an address."""
    result = search_result(cluster)
    unread = {subject: f"It takes variables from Secret {name}" for subject, name in secret_environments(cluster)}
    for reference in result["secrets"] if result else ():
        unread.setdefault(reference["subject"], f"It takes {reference['variable']} from Secret {reference['secret']}")
    return unread


def _gaps(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    result, again = search_result(cluster), "Run again once the API answers."
    if error := search_error(cluster):
        yield Finding("object-unreadable", UNKNOWN, _SEARCH, error, again, follows_from=SLOW)
    elif not result:
        yield OutOfScope(_SEARCH, "They were not searched for, since that takes the API of a running cluster.")
    # Where the same list failed as a query, that has its finding.
    reported = {query.get("path") for query in cluster.snapshot.objects.values() if "error" in query}
    for failure in result["failures"] if result else ():
        if failure["status"] == 403:
            # It is a wide right, which an operator may well withhold.
            yield OutOfScope(_SEARCH, f"This identity may not list {failure['path'].rpartition('/')[2]}.")
        elif failure["path"] not in reported:
            yield Finding("object-unreadable", UNKNOWN, failure["path"], failure["error"], again, follows_from=SLOW)
    for address, count in result["more"].items() if result else ():
        yield OutOfScope(_SEARCH, f"{address} is in {counted(count, 'more place')} than are named here.")
    for subject, why in _unread(cluster).items():
        yield OutOfScope(subject, f"{why}. Secrets are not searched, so an address there was not judged.")


@rule(RULE)
def unlisted_copies_are_current(cluster: Cluster) -> Iterator[Finding | OutOfScope]:
    for copy in unlisted_copies(cluster):
        dead = _why_dead(cluster, copy)
        if dead or _is_former(cluster, copy):
            yield _finding(cluster, copy, dead)
        elif _is_present(cluster, copy):
            yield OutOfScope(copy.subject, f"It has {copy.written} {_where(copy)}. `migrate` would not move that.")
        else:
            reason = f"It has {copy.written} {_where(copy)}. That is no known address of this cluster's API."
            yield OutOfScope(copy.subject, reason)
    yield from _gaps(cluster)


def why_still_needed(cluster: Cluster, old: Address) -> list[str]:
    """What the search has against closing an address."""
    ignored, result = cluster.settings.ignore, search_result(cluster)
    if RULE in ignored:
        return []
    if not result or result["failures"] or str(old) not in result["addresses"]:
        return ["not every ConfigMap and workload could be searched for it"]
    holding = [
        copy.subject
        for copy in unlisted_copies(cluster)
        if copy.names(old) and f"{RULE}:{copy.subject}" not in ignored
        # A client that is given the host alone may have the old port built in.
        if not _is_present(cluster, copy) or (copy.port is None and copy.is_used_as_api_server)
    ]
    reasons = []
    if holding:
        reasons.append(f"it is still named in {some(list(dict.fromkeys(holding)))}, which this run does not change")
    if count := result["more"].get(str(old)):
        reasons.append(f"it is named in {counted(count, 'further place')}")
    if unread := [subject for subject in _unread(cluster) if f"{RULE}:{subject}" not in ignored]:
        reasons.append(f"{some(unread)} may take it from a Secret, which was not read")
    return reasons
