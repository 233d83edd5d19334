"""Our own variables, which apply on top of any installer's."""

from __future__ import annotations

from dataclasses import replace

from .._base.address import canonical_host, covers, parse_address, split_address
from .._base.text import some
from .._base.variables import VariableError, as_bool, as_list, lookup
from . import fields
from .model import CONTROL_PLANE, WORKER, Cluster, Context, Endpoint, Variables

ENDPOINT = "apiwire_endpoint"
_EXTERNAL = "apiwire_external_endpoints"
_EXTRA = "apiwire_extra_sans"
_KUBE_VIP = "apiwire_kube_vip"
VARIABLES = (ENDPOINT, _EXTERNAL, _EXTRA, _KUBE_VIP)

# Faults in the installer's endpoint, which no longer decide anything once ours replaces it.
ENDPOINT_RULES = ("endpoint-rejected", "ipv6-endpoint", "kube-vip-port", "load-balancer-unused", "local-proxy-port")


def read_role(variables: Variables) -> str | None:
    role = fields.text(variables, "apiwire_role")
    if role not in ("", CONTROL_PLANE, WORKER):
        raise VariableError("apiwire_role", f"must be {CONTROL_PLANE} or {WORKER}, not {role!r}")
    return role or None


def _read_endpoint(variables: Variables) -> Endpoint | None:
    written = fields.text(variables, ENDPOINT)
    if not written:
        return None
    with fields.blaming(ENDPOINT):
        host, port = split_address(written)
    if host in ("0.0.0.0", "::"):
        raise VariableError(ENDPOINT, f"is {host}, which is an address to listen on, not one to connect to")
    return Endpoint(host, port or (443 if "://" in written else None), ENDPOINT)


def _override(cluster: Cluster, ours: Endpoint, context: Context) -> Cluster:
    theirs = cluster.endpoint
    if theirs and theirs.host == ours.host and ours.port in (None, theirs.port):
        return replace(cluster, endpoint=replace(ours, port=theirs.port) if context.planning else ours)
    if not theirs and ours.is_loopback and (ours.port or cluster.api_port) == cluster.local_proxy_port:
        # Both describe the same node-local proxy. A move still needs to know that it was asked for.
        return cluster if context.planning else replace(cluster, endpoint=ours)
    if cluster.owner:
        context.problems.error(
            "endpoint-fixed",
            ENDPOINT,
            f"{context.installer} points its nodes at {theirs}, and has no setting to change that. Remove {ENDPOINT}. "
            f"If {ours} is an external address, put it in {_EXTERNAL}.",
        )
        return cluster
    context.problems.soften(ENDPOINT_RULES)
    if theirs or cluster.local_proxy_port:
        context.problems.warning(
            "endpoint-overridden",
            ENDPOINT,
            f"{ENDPOINT} is {ours}, but the installer's next run will use {theirs or 'its node-local proxy'}. Change "
            f"{theirs.source if theirs else 'its variables'} to match.",
        )
    return replace(cluster, endpoint=ours, overridden=True, provider=None, pinned_address=None)


def _check_owner(cluster: Cluster, sans: list[str], context: Context) -> None:
    """Only the owner issues certificates, so a SAN that it does not know of will never be in one."""
    if not cluster.owner or not cluster.endpoint:
        return
    known, setting = [cluster.endpoint.host, *cluster.sans, *cluster.owner.node_sans], cluster.owner.sans_setting
    if missing := [name for name in dict.fromkeys(sans) if not covers(known, name)]:
        context.problems.error(
            "name-not-in-installer",
            setting,
            f"{context.installer} will not put {some(missing)} in the API server's certificate. Give it in {setting}, "
            f"then run {cluster.owner.apply}.",
        )


def apply(cluster: Cluster, variables: Variables, context: Context) -> Cluster:
    """The installer's cluster, with what our variables add or replace."""
    if ours := _read_endpoint(variables):
        cluster = replace(_override(cluster, ours, context), older_endpoint=None)
    if as_bool(lookup(variables, _KUBE_VIP) or False, _KUBE_VIP):
        cluster = replace(cluster, provider="kube-vip")
    endpoint = cluster.endpoint
    port = (endpoint and endpoint.port) or cluster.api_port
    with fields.blaming(_EXTERNAL):
        external = [parse_address(text, port) for text in as_list(lookup(variables, _EXTERNAL), _EXTERNAL)]
    with fields.blaming(_EXTRA):
        extra = [canonical_host(text) for text in as_list(lookup(variables, _EXTRA), _EXTRA)]
    if endpoint and any((address.host, address.port) == (endpoint.host, port) for address in external):
        context.problems.warning(
            "external-endpoint-inside",
            _EXTERNAL,
            f"{endpoint} is listed in {_EXTERNAL}, but {endpoint.source} makes the nodes connect to it. Give the "
            "nodes an internal address, or take it off the list.",
        )
    _check_owner(cluster, [*extra, *(address.host for address in external)], context)
    return replace(
        cluster,
        local_proxy_port=port if endpoint and endpoint.is_loopback else cluster.local_proxy_port,
        sans=tuple(dict.fromkeys([*extra, *(address.host for address in external), *cluster.sans])),
        incidental_sans=tuple(name for name in cluster.incidental_sans if name not in extra),
        external_endpoints=tuple(dict.fromkeys([*external, *cluster.external_endpoints])),
    )
