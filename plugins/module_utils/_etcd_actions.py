"""The checks and proofs around a change to etcd. Each raises while it does not hold."""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import ssl
from typing import Any, Callable, TypedDict

from ._errors import StepError
from ._etcd_backup import save_data
from ._etcd_client import CLIENT, PEER, Etcd, own_pair, own_url
from ._etcd_settings import instance_at
from ._etcd_survey import HEALTH, VERSION, api_server_pair, probe_each
from ._files import CERTIFICATE, read_text
from ._layout import Layout
from ._probe import ProbeAttempt, ProbeRequest, run_probe


class EtcdAction(TypedDict, total=False):
    op: str
    # The data directory of the member on this host.
    etcd: str
    # What to call a copy of its data.
    name: str
    # An entry of the member list, and its peer URLs or None for an entry that is gone.
    member: str
    peer_urls: list[str] | None
    # Addresses to try, the certificate that they must serve, and which of a member's listeners is meant.
    urls: list[str]
    certificate: str
    side: str
    since: float


def _etcd(layout: Layout, spec: EtcdAction) -> Etcd:
    return Etcd(instance_at(layout, spec["etcd"]), layout.seconds)


def save_etcd_data(layout: Layout, spec: EtcdAction) -> None:
    save_data(instance_at(layout, spec["etcd"]), layout.state_dir, spec["name"], layout.seconds)


def etcd_has_quorum(layout: Layout, spec: EtcdAction) -> None:
    _etcd(layout, spec).check_quorum()


def etcd_can_spare(layout: Layout, spec: EtcdAction) -> None:
    """The other voting members are healthy, and enough for a quorum while the one on this host is away."""
    etcd = _etcd(layout, spec)
    voters = [member for member in etcd.membership()["members"] if not member["learner"]]
    others = [member for member in voters if member["name"] != etcd.instance.name]
    urls = [url for member in others for url in member["client_urls"]]
    probes = probe_each(urls, own_pair(etcd.instance, CLIENT), HEALTH, layout.seconds)
    healthy = {url for url, probe in probes.items() if any(seen.get("status") == 200 for seen in probe["attempts"])}
    away = [member["name"] or member["id"] for member in others if healthy.isdisjoint(member["client_urls"])]
    if len(others) - len(away) <= len(voters) // 2:
        raise StepError(f"etcd would lose its quorum without this member. Not healthy: {', '.join(away) or 'none'}")


def restart_etcd_pod(layout: Layout, spec: EtcdAction) -> None:
    """The kubelet starts it again."""
    if process := instance_at(layout, spec["etcd"]).process:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)


def etcd_restarted(layout: Layout, spec: EtcdAction) -> None:
    process = instance_at(layout, spec["etcd"]).process
    # Start times are counted in clock ticks, hence the margin.
    if not process or process.started < spec["since"] - 0.05:
        raise StepError("no new etcd process has started")


def etcd_has_data(layout: Layout, spec: EtcdAction) -> None:
    """Its start would go on with the cluster that it was in."""
    instance = instance_at(layout, spec["etcd"])
    if instance.settings.get("force-new-cluster", "false").lower() not in ("false", "0", "f", ""):
        raise StepError(f"{instance.source} forces a new cluster, which would drop the other members")
    log = instance.settings.get("wal-dir") or os.path.join(instance.data_dir, "member", "wal")
    if not glob.glob(os.path.join(glob.escape(log), "*.wal")):
        raise StepError(f"{log} has no write-ahead log, so etcd could start as a new and empty cluster")


def _is(certificate: str, attempt: ProbeAttempt) -> bool:
    expected, served = (CERTIFICATE.search(pem) for pem in (certificate, attempt.get("certificate", "")))
    return bool(expected and served and ssl.PEM_cert_to_DER_cert(expected[0]) == ssl.PEM_cert_to_DER_cert(served[0]))


def etcd_serves(layout: Layout, spec: EtcdAction) -> None:
    """One of its listeners presents the certificate that is in the file."""
    instance, side = instance_at(layout, spec["etcd"]), spec["side"]
    url, path = own_url(instance, side), instance.settings[f"{side}cert-file"]
    attempts = run_probe({"server": url, "pair": own_pair(instance, side), "path": None}, layout.seconds)["attempts"]
    if not any(_is(read_text(path), attempt) for attempt in attempts):
        raise StepError(f"{url} does not serve {path}")


def _verified(request: ProbeRequest, seconds: float) -> list[ProbeAttempt]:
    """The attempts that connected, each of which has verified in full and been answered."""
    attempts = run_probe(request, seconds)["attempts"]
    connected = [attempt for attempt in attempts if attempt["stage"] not in ("resolve", "connect")]
    for attempt in connected:
        if attempt.get("status") != 200:
            why = attempt.get("detail") or f"HTTP {attempt['status']}"
            raise StepError(f"{request['server']} does not verify from this host: {why}")
    return connected


def etcd_reaches_peer(layout: Layout, spec: EtcdAction) -> None:
    instance = instance_at(layout, spec["etcd"])
    pair, authority = own_pair(instance, PEER), instance.settings.get("peer-trusted-ca-file")
    for url in spec["urls"]:
        request: ProbeRequest = {"server": url, "pair": pair, "path": VERSION}
        if authority:
            request["ca"] = read_text(authority)
        attempts = _verified(request, layout.seconds)
        if not attempts:
            raise StepError(f"{url} cannot be connected to from this host")
        if spec["certificate"] and not all(_is(spec["certificate"], attempt) for attempt in attempts):
            raise StepError(f"{url} leads to another member from this host")


def etcd_peer_is_gone(layout: Layout, spec: EtcdAction) -> None:
    for url in spec["urls"]:
        attempts = run_probe({"server": url, "path": None}, layout.seconds)["attempts"]
        if any(attempt["stage"] not in ("resolve", "connect") for attempt in attempts):
            raise StepError(f"{url} accepts connections again, so its member was left in the list")


def api_server_reaches_etcd(layout: Layout, spec: EtcdAction) -> None:
    """With the API server's own files. A member may be away, as long as one is there."""
    flags = layout.api_server_flags[0]
    pair, authority = api_server_pair(flags), read_text(flags["etcd-cafile"])
    requests: list[ProbeRequest] = [
        {"server": url, "pair": pair, "ca": authority, "path": HEALTH} for url in spec["urls"]
    ]
    if not [attempt for request in requests for attempt in _verified(request, layout.seconds)]:
        raise StepError(f"none of {', '.join(spec['urls'])} can be connected to from this node")


def etcd_lists(layout: Layout, spec: EtcdAction) -> None:
    members = _etcd(layout, spec).membership()["members"]
    listed = next((sorted(member["peer_urls"]) for member in members if member["id"] == spec["member"]), None)
    if listed != spec["peer_urls"]:
        raise StepError(f"etcd's member {spec['member']} is {'at ' + ','.join(listed) if listed else 'not listed'}")


# Journals store these names and their arguments, so none may change or go.
ETCD_ACTIONS: dict[str, Callable[[Layout, Any], None]] = {
    "save_etcd_data": save_etcd_data,
    "etcd_has_quorum": etcd_has_quorum,
    "etcd_can_spare": etcd_can_spare,
    "restart_etcd_pod": restart_etcd_pod,
    "etcd_restarted": etcd_restarted,
    "etcd_has_data": etcd_has_data,
    "etcd_serves": etcd_serves,
    "etcd_reaches_peer": etcd_reaches_peer,
    "etcd_peer_is_gone": etcd_peer_is_gone,
    "api_server_reaches_etcd": api_server_reaches_etcd,
    "etcd_lists": etcd_lists,
}
