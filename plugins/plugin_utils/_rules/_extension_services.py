"""A Service that leads nowhere, or to the pods of another workload."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._cluster.owners import owner_of
from .._extensions import asks
from .._extensions.selection import Mix, applications, narrowed
from .._extensions.targets import Target
from .._extensions.vantage import api_server_nodes, dials_endpoints
from .._steps.extensions import NarrowSelector
from .._topology.model import some
from ._extension_findings import fault, lasting, listed
from ._model import WARNING, Finding


def missing_service(target: Target) -> Iterator[Finding]:
    cause = f"{target.subject} does not exist."
    if hooks := [caller for caller in target.callers if not caller.discovery]:
        fix = "Install what serves it again, or correct the name in the webhook's clientConfig."
        yield fault("extension-service", target.subject, hooks, cause, fix + lasting(owner_of(hooks[0].metadata)))
    for caller in target.callers:
        if caller.discovery:
            name, owner = caller.metadata["name"], owner_of(caller.metadata)
            fix = f"Install what serves it again. If that was removed for good: `kubectl delete apiservice {name}`."
            yield fault("apiservice-orphaned", caller.subject, [caller], cause, fix + lasting(owner))


def _why_no_endpoint(target: Target) -> tuple[str, str]:
    selector, port = asks.show_labels(target.selector), (target.port or {}).get("targetPort")
    if not selector:
        return "It has no selector, and nothing has given it a ready endpoint.", "Start what keeps its EndpointSlices."
    if target.pods is None:
        return "It has no ready endpoint.", f"Start the pods that {selector} selects."
    if not target.pods:
        return f"Its selector {selector} matches no pod.", "Start its workload, or correct the selector."
    if isinstance(port, str) and not any(port in pod.ports for pod in target.pods.values()):
        return f"Its targetPort is {port}, but no pod that it selects has a port of that name.", "Correct targetPort."
    return f"None of its pods is ready ({listed(target.pods)}).", "See why with `kubectl describe pod`."


def service_faults(cluster: Cluster, target: Target) -> Iterator[Finding]:
    """Of a Service that exists and has endpoints of its own."""
    if not (target.service and target.address):
        raise AssertionError("the caller passes only Services that exist")
    owned = lasting(owner_of(target.service.get("metadata", {})))

    def found(cause: str, fix: str, **more: object) -> Finding:
        return fault("extension-service", target.subject, target.callers, cause, fix, **more)

    if not target.port:
        ports = some([str(one["port"]) for one in target.spec.get("ports") or [] if one.get("protocol") == "TCP"])
        cause = f"It is called on port {target.address.port}, which it does not have."
        fix = "Add that port to it, or correct the caller's." + owned
        yield found(cause, fix, expected=f"port {target.address.port}", found=f"port {ports}" if ports else "no port")
    elif not target.backends:
        yield found(*_why_no_endpoint(target))
    elif not target.cluster_ip and (
        hosts := [one.name for one in api_server_nodes(cluster) if not dials_endpoints(one)]
    ):
        cause = "It is headless, and without --enable-aggregator-routing the API server dials only a cluster IP."
        yield found(cause, "Create it again with a cluster IP." + owned, hosts=hosts)


def mixed_pods(cluster: Cluster, mix: Mix) -> Finding:
    target = mix.target
    selector, better = asks.show_labels(target.selector), narrowed(cluster, mix)
    names = [name for one, served in mix.seen.served if one.backend in mix.strangers for name in served.names[:1]]
    how = f"serve certificates for {listed(names)}, not {target.name}" if names else "complete no TLS handshake"
    cause = (
        f"Its selector {selector} matches the pods of {listed(pod.workload for pod in mix.strangers.values())}, "
        f"which {how}. A call fails whenever it meets one: {len(mix.strangers)} of {len(target.backends)} ready pods."
    )
    if better:
        fix = f"Set its selector to {asks.show_labels(better)}."
    else:
        own = listed(pod.workload for pod in mix.right.values()) or "the workload that should serve it"
        fix = f"Give the pods of {own} a label that the others lack, and add it to the selector."
    return fault(
        "extension-selector",
        target.subject,
        target.callers,
        cause,
        fix + lasting(owner_of((target.service or {}).get("metadata", {}))),
        expected=better and asks.show_labels(better),
        found=selector,
        remedies=[NarrowSelector(mix)],
    )


def several_applications(target: Target) -> Iterator[Finding]:
    """Where no certificate tells the pods apart, their labels still give a hint."""
    if len(names := applications(target)) > 1:
        selector = asks.show_labels(target.selector)
        cause = f"Its selector {selector} matches the pods of several applications: {some(names)}."
        fix = "Unless each of them serves these calls, add app.kubernetes.io/name to the selector."
        yield Finding("extension-selector", WARNING, target.subject, cause, fix, found=selector)
