"""The lines that the inventory needs, so that the installer's next run keeps what a job has done."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace

from ...module_utils._errors import InputError
from .._base.address import LOCALHOST, Address, as_ip, parse_address, parse_server, split_address
from .._checks.certificates.collect import (
    balancer_address,
    built_in_names,
    canonical_names,
    declared_names,
    needs,
    retired_names,
)
from .._checks.certificates.pki import serving
from .._cluster.cluster import Cluster
from .._cluster.context import Goal
from .._cluster.intent import differs_by_node, intent
from .._cluster.runs import runs
from .._installers.kubeadm import VARIABLE
from .._installers.kubespray import DOMAIN, EXTRA_NAMES, LB, LOCAL, LOCAL_PORT
from .._installers.own import ENDPOINT
from .._report.outcome import Outcome


def _line(variable: str, value: object) -> str:
    return f"{variable}: {json.dumps(value)}"


def _endpoint(cluster: Cluster) -> Address | None:
    """After a rollback, the variables may still name the endpoint that was left."""
    meant = intent(cluster)
    return meant.recorded if cluster.context.goal is Goal.UNDO else meant.endpoint


def _gives(cluster: Cluster, written: str | None, address: Address) -> bool:
    with suppress(InputError):
        return bool(written and parse_address(written, cluster.bind_port) == address)
    return False


def _is_issued(cluster: Cluster, name: str) -> bool:
    """kubespray replaces the API server's certificate and key if one name that it wants is missing."""
    if name in retired_names(cluster):
        return False
    planned = cluster.context.check_mode and name in needs(cluster)
    return planned or all(leaf.certificate.covers(name) for leaf in serving(cluster).values())


def _balancer(cluster: Cluster, endpoint: Address) -> Address | None:
    """What kubespray has to take for its load balancer. With none, it uses the first control-plane node."""
    meant = intent(cluster)
    if endpoint != meant.endpoint:
        return None if endpoint in cluster.api_servers else endpoint
    if meant.balancer or meant.local:
        return meant.balancer
    return None if endpoint == cluster.control_plane[0].advertised else endpoint


def _without_balancer(local: Address | None) -> list[str]:
    # Up to 2.29 this name has a default, and in every release it goes into the certificate.
    lines = [f"# Remove {LB}, wherever it is set.", _line(DOMAIN, "localhost"), _line(LOCAL, bool(local))]
    return [*lines, _line(LOCAL_PORT, local.port)] if local else lines


def _with_balancer(cluster: Cluster, balancer: Address) -> list[str]:
    if ":" in balancer.host:
        return [
            f"# kubespray cannot write an IPv6 address into controlPlaneEndpoint, so {LB} cannot hold this one.",
            "# These lines keep the clients on it through cluster.yml. Run repair after that, for kubeadm's file.",
            "# An upgrade undoes the move, unless you first migrate to a DNS name for this address.",
            *_without_balancer(None),
            _line("kube_apiserver_endpoint", balancer.url),
            _line("kube_apiserver_global_endpoint", balancer.url),
        ]
    address = balancer_address(cluster, balancer)
    address = address if address and _is_issued(cluster, address) else balancer.host
    lines = [_line(DOMAIN, balancer.host), _line(LB, {"address": address, "port": balancer.port}), _line(LOCAL, False)]
    # Up to 2.28 the address would replace the name's line in /etc/hosts.
    return lines if as_ip(address) else [*lines, _line("populate_loadbalancer_apiserver_to_hosts_file", False)]


def _endpoint_lines(cluster: Cluster, balancer: Address | None) -> list[str]:
    theirs, local = cluster.context.declared.by_installer, intent(cluster).local
    if balancer:
        same = any(_gives(cluster, written, balancer) for written in theirs.get("endpoints", []))
    else:
        port = theirs.get("local_proxy_port", cluster.bind_port)
        same = not theirs.get("endpoints") and port == (local.port if local else None)
    if same and all(_is_issued(cluster, name) for name in theirs.get("incidental_sans", [])):
        return []
    return _with_balancer(cluster, balancer) if balancer else _without_balancer(local)


def _usual_names(cluster: Cluster) -> set[str]:
    """Those that kubespray adds by itself."""
    names = {*LOCALHOST, *(address.host for address in cluster.api_servers)}
    for node in cluster.control_plane:
        names.update([node.name.lower(), node.survey["hostname"].lower(), *built_in_names(cluster, node)])
    return names


def _names_line(cluster: Cluster, balancer: Address | None, moves: bool) -> list[str]:
    """kubespray issues its next certificate with only the names that it knows."""
    theirs, meant = cluster.context.declared.by_installer, intent(cluster)
    listed = [name for name in theirs.get("sans", []) if name not in theirs["incidental_sans"]]
    usual, wanted = _usual_names(cluster), declared_names(cluster)
    if balancer and ":" in balancer.host:
        wanted = [balancer.host, *wanted]
    elif balancer:
        usual.update(filter(None, (balancer.host, balancer_address(cluster, balancer))))
    if moves:
        old = [address.host for address in (*left_endpoints(cluster), meant.recorded) if address]
        wanted = [*wanted, *old, *canonical_names(cluster.kubeadm.cert_sans if cluster.kubeadm else [])]
    names = dict.fromkeys([*listed, *(name for name in wanted if name not in usual)])
    kept = [name for name in names if _is_issued(cluster, name)]
    return [_line(EXTRA_NAMES, kept)] if kept != listed or (moves and kept) else []


def _own_line(cluster: Cluster, endpoint: Address) -> list[str]:
    """A stale apiwire_endpoint would fail the next run of `verify`."""
    written, local = cluster.context.inventory_endpoint, intent(cluster).local
    with suppress(InputError):
        if not written or split_address(written) == (endpoint.host, None) or _gives(cluster, written, endpoint):
            return []
        if local and differs_by_node(cluster, parse_address(written, cluster.bind_port)):
            return []
    return [_line(ENDPOINT, str(local or endpoint))]


def _for_kubespray(cluster: Cluster, endpoint: Address) -> tuple[str, list[str]]:
    context, declared = cluster.context, cluster.context.declared
    # An inventory with none of these variables need not be kubespray's, and such a repair only put back what was.
    if context.goal is Goal.KEEP and not (
        declared.installer or declared.source or declared.sans or retired_names(cluster)
    ):
        return "", []
    balancer = _balancer(cluster, endpoint)
    lines = _endpoint_lines(cluster, balancer)
    lines += [*_names_line(cluster, balancer, bool(lines)), *_own_line(cluster, endpoint)]
    advice = "kubespray's next run follows its inventory. Set these there, and remove any other value of each:"
    # The roles and kubespray both make this group, and its variables win over those of `all`.
    return advice, ["# group_vars/k8s_cluster", *lines] if lines else []


def _for_kubeadm(cluster: Cluster, endpoint: Address) -> tuple[str, list[str]]:
    lines = _own_line(cluster, endpoint)
    for written in cluster.context.declared.by_installer.get("endpoints", []):
        if not _gives(cluster, written, endpoint):
            lines.append(f"# In {VARIABLE}, set {_line('controlPlaneEndpoint', str(endpoint))}")
    return "The inventory names another endpoint. Correct it where it is set:", [
        "# group_vars/all",
        *lines,
    ] if lines else []


def _lines(outcome: Outcome) -> tuple[str, list[str]]:
    cluster = outcome.cluster
    if outcome.error or not cluster or not cluster.control_plane or not (endpoint := _endpoint(cluster)):
        return "", []
    context = cluster.context
    # A rollback in check mode has not seen the cluster that it would leave.
    idle = not outcome.changes or (context.goal is Goal.UNDO and context.check_mode)
    if (idle and context.goal is not Goal.MOVE) or intent(cluster).candidates:
        return "", []
    if cluster.installer == "kubespray":
        return _for_kubespray(cluster, endpoint)
    return _for_kubeadm(cluster, endpoint) if cluster.installer == "kubeadm" else ("", [])


def with_inventory_lines(outcome: Outcome) -> Outcome:
    """Adds `inventory_lines` to the report, and shows them. The list is empty if the inventory can stay as it is."""
    advice, lines = _lines(outcome)
    notes = [advice, *(f"  {line}" for line in lines), ""] if lines else []
    return replace(outcome, notes=[*outcome.notes, *notes], details={**outcome.details, "inventory_lines": lines})


def left_endpoints(cluster: Cluster) -> list[Address]:
    """From the journal, so that running the same move again asks the same question."""
    moves = [run for run in runs(cluster) if run.get("job") == "migrate" and run["state"] in ("started", "finished")]
    left = map(parse_server, moves[-1].get("left", [])) if moves else ()
    meant = intent(cluster)
    return [one for one in dict.fromkeys(left) if one not in (meant.endpoint, meant.local, *cluster.api_servers)]
