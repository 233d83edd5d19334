"""The checks and proofs around a change to etcd. Each raises while it does not hold."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import Any, Callable, TypedDict

from ._errors import StepError
from ._etcd_backup import save_data
from ._etcd_client import CLIENT, Etcd, own_pair
from ._etcd_settings import instance_at
from ._etcd_survey import HEALTH, probe_each
from ._layout import Layout


class EtcdAction(TypedDict, total=False):
    op: str
    # The data directory of the member on this host.
    etcd: str
    # What to call a copy of its data.
    name: str
    # An entry of the member list, and its peer URLs or None for an entry that is gone.
    member: str
    peer_urls: list[str] | None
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
    "etcd_lists": etcd_lists,
}
