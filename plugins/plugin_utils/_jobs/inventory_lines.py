"""The lines that the inventory needs, so that the installer's next run keeps what a job has done."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ...module_utils._errors import InputError
from ...module_utils._journal import Record
from .._base.address import LOCALHOST, Address, parse_address, parse_server, split_address
from .._checks.certificates.collect import (
    balancer_address,
    built_in_sans,
    canonical_sans,
    declared_sans,
    needs,
    retired_sans,
)
from .._checks.certificates.pki import serving
from .._cluster.cluster import Cluster
from .._cluster.context import Goal
from .._cluster.intent import differs_by_node, intent
from .._cluster.runs import runs
from .._installers.installer import ClusterState, InventoryLines, inventory_line, is_written_as
from .._installers.own import ENDPOINT
from .._report.outcome import Outcome


def _endpoint(cluster: Cluster) -> Address | None:
    """After a rollback, the variables may still name the endpoint that was left."""
    meant = intent(cluster)
    return meant.recorded if cluster.context.goal is Goal.UNDO else meant.endpoint


def _is_issued(cluster: Cluster, name: str) -> bool:
    if name in retired_sans(cluster):
        return False
    planned = cluster.context.check_mode and name in needs(cluster)
    return planned or all(leaf.certificate.covers(name) for leaf in serving(cluster).values())


def _balancer(cluster: Cluster, endpoint: Address) -> Address | None:
    """What the installer has to take for its load balancer. With none, it uses the first control-plane node."""
    meant = intent(cluster)
    if endpoint != meant.endpoint:
        return None if endpoint in cluster.api_servers else endpoint
    if meant.balancer or meant.local:
        return meant.balancer
    return None if endpoint == cluster.control_plane[0].advertised else endpoint


def _built_in_sans(cluster: Cluster) -> set[str]:
    names = {*LOCALHOST, *(address.host for address in cluster.api_servers)}
    for node in cluster.control_plane:
        names.update([node.name.lower(), node.survey["hostname"].lower(), *built_in_sans(cluster, node)])
    return names


def _own_line(cluster: Cluster, endpoint: Address) -> list[str]:
    """A stale apiwire_endpoint would fail the next run of `verify`."""
    written, local = cluster.context.inventory_endpoint, intent(cluster).local
    with suppress(InputError):
        if not written or split_address(written) == (endpoint.host, None):
            return []
        if is_written_as(endpoint, written, cluster.bind_port):
            return []
        if local and differs_by_node(cluster, parse_address(written, cluster.bind_port)):
            return []
    return [inventory_line(ENDPOINT, str(local or endpoint))]


def _state(cluster: Cluster, endpoint: Address) -> ClusterState:
    declared, meant, balancer = cluster.context.declared, intent(cluster), _balancer(cluster, endpoint)
    balancer_ip = balancer_address(cluster, balancer) if balancer else None
    earlier = [address.host for address in (*left_endpoints(cluster), meant.recorded) if address]
    earlier += canonical_sans(cluster.kubeadm.cert_sans if cluster.kubeadm else [])
    sans = [*declared_sans(cluster), *earlier, *filter(None, (balancer.host if balancer else None, balancer_ip))]
    sans += [*declared.by_installer.get("sans", []), *declared.by_installer.get("incidental_sans", [])]
    has_variables = declared.installer or declared.source or declared.sans or retired_sans(cluster)
    return ClusterState(
        endpoint=endpoint,
        api_port=cluster.bind_port,
        balancer=balancer,
        balancer_ip=balancer_ip,
        local_proxy=meant.local,
        inventory=declared.by_installer,
        own_lines=_own_line(cluster, endpoint),
        only_restored=cluster.context.goal is Goal.KEEP and not has_variables,
        declared_sans=declared_sans(cluster),
        earlier_sans=earlier,
        built_in_sans=_built_in_sans(cluster),
        issued_sans={san for san in sans if _is_issued(cluster, san)},
    )


def _lines(outcome: Outcome) -> InventoryLines | None:
    cluster = outcome.cluster
    if outcome.error or not cluster or not cluster.control_plane or not (endpoint := _endpoint(cluster)):
        return None
    context = cluster.context
    # A rollback in check mode has not seen the cluster that it would leave.
    idle = not outcome.changes or (context.goal is Goal.UNDO and context.check_mode)
    if (idle and context.goal is not Goal.MOVE) or intent(cluster).candidates:
        return None
    write = cluster.installed_by.inventory_lines
    return write(_state(cluster, endpoint)) if write else None


def with_inventory_lines(outcome: Outcome) -> Outcome:
    """Adds `inventory_lines` to the report, and shows them. The list is empty if the inventory can stay as it is."""
    lines, notes = [], []
    if (needed := _lines(outcome)) and needed.lines:
        lines = [f"# group_vars/{needed.group}", *needed.lines]
        notes = [needed.advice, *(f"  {line}" for line in lines), ""]
    return replace(outcome, notes=[*outcome.notes, *notes], details={**outcome.details, "inventory_lines": lines})


def left_endpoints(cluster: Cluster) -> list[Address]:
    """From the journal, so that running the same move again asks the same question."""
    moves = [
        run for run in runs(cluster) if run.get("job") == "migrate" and run.get("state") in ("started", "finished")
    ]
    return left_by(cluster, moves[-1]) if moves else []


def left_by(cluster: Cluster, run: Record) -> list[Address]:
    left = map(parse_server, run.get("left", []))
    current = (intent(cluster).endpoint, intent(cluster).local, *cluster.api_servers)
    return [address for address in dict.fromkeys(left) if address not in current]
