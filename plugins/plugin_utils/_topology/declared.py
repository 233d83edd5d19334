"""What the variables say about a running cluster, with no facts and no list of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._values import VariableError
from .model import Context, Owner, Problems
from .sources import read_cluster, read_context, source_of


@dataclass(frozen=True)
class Declared:
    """Plain JSON values, so that it passes between tasks."""

    installer: str | None = None
    # "host:port", or "host" where no port was written.
    endpoint: str | None = None
    # The same, if it is on loopback. Only the nodes can tell whether that means a proxy on each of them.
    loopback_endpoint: str | None = None
    source: str | None = None
    local_proxy_port: int | None = None
    # The address that the installer writes to /etc/hosts for the endpoint's name.
    pinned_address: str | None = None
    sans: list[str] = field(default_factory=list)
    incidental_sans: list[str] = field(default_factory=list)
    external_endpoints: list[str] = field(default_factory=list)
    problems: list[dict[str, str]] = field(default_factory=list)
    # Set if the installer rebuilds its nodes' files: the fields of model.Owner, with `dials` as "host:port".
    owner: dict[str, Any] | None = None
    # "major.minor", if the variables give it.
    installer_version: str | None = None
    # As in model.Cluster.
    no_local_proxy: bool = False
    older_endpoint: str | None = None
    # What the installer itself makes of the variables, without ours. Empty if none of its variables is set.
    by_installer: dict[str, Any] = field(default_factory=dict)


def owner_as_json(owner: Owner | None) -> dict[str, Any] | None:
    return {**vars(owner), "dials": str(owner.dials), "own_names": list(owner.own_names)} if owner else None


def _by_installer(variables: Mapping[str, Any], context: Context) -> dict[str, Any]:
    try:
        cluster = source_of(context).read_cluster(variables, replace(context, use_defaults=True, problems=Problems()))
    except VariableError:
        return {}  # It is among the problems already.
    return {
        "endpoints": [str(endpoint) for endpoint in (cluster.endpoint, cluster.older_endpoint) if endpoint],
        "local_proxy_port": cluster.local_proxy_port,
        "sans": list(cluster.sans),
        "incidental_sans": list(cluster.incidental_sans),
    }


def read_declared(
    variables: Mapping[str, Any], installer: str | None = None, installer_version: str | None = None
) -> Declared:
    """Read one control-plane host's variables. A malformed `apiwire_` variable raises InputError."""
    context = read_context(variables, installer, installer_version, None, planning=False)
    cluster, _ = read_cluster(variables, context)
    endpoint = cluster.endpoint
    return Declared(
        installer=context.installer,
        endpoint=str(endpoint) if endpoint and not endpoint.is_loopback else None,
        loopback_endpoint=str(endpoint) if endpoint and endpoint.is_loopback else None,
        source=endpoint.source if endpoint else None,
        local_proxy_port=cluster.local_proxy_port,
        pinned_address=cluster.pinned_address,
        sans=list(cluster.sans),
        incidental_sans=list(cluster.incidental_sans),
        external_endpoints=[str(address) for address in cluster.external_endpoints],
        problems=context.problems.as_list(),
        owner=owner_as_json(cluster.owner),
        installer_version="{}.{}".format(*context.installer_version) if context.installer_version else None,
        no_local_proxy=cluster.no_local_proxy,
        older_endpoint=str(cluster.older_endpoint) if cluster.older_endpoint else None,
        by_installer=_by_installer(variables, context) if context.installer else {},
    )
