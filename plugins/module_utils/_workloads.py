"""Replace a workload's pods, and ask the API whether they, their Services and their webhooks work."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from ._api import Api, ApiError, node_api, seconds_of
from ._errors import StepError
from ._journal import Action
from ._layout import Layout
from ._probe import probe

# The API server tries an unavailable APIService again at least every 30 s.
_RECHECK = 45
# A pod with no readiness probe counts as ready until it exits, which takes it a moment.
SETTLE = 3


def endpoints_exclude(layout: Layout, spec: Action) -> None:
    """The slices at `path` have a ready endpoint, and none is among `pods`."""
    endpoints = [endpoint for item in layout.open_api().items(spec["path"]) for endpoint in item.get("endpoints") or []]
    serving = (endpoint for endpoint in endpoints if endpoint["conditions"].get("ready") is not False)
    ready = {endpoint.get("targetRef", {}).get("name") for endpoint in serving}
    if not ready:
        raise StepError("the Service has no ready endpoint")
    if ready.intersection(spec["pods"]):
        raise StepError("the Service still leads to the other pods; is a controller manager leading?")


def pod_refusal(layout: Layout, path: str) -> ApiError | None:
    """What the API says against a new pod of the workload at `path`. A dry run stores nothing."""
    try:
        api = layout.open_api()
        workload = api.request("GET", path)
        template, metadata = workload["spec"]["template"], workload["metadata"]
        pod = {**template, "metadata": {**template["metadata"], "generateName": metadata["name"][:50] + "-"}}
        api.request("POST", f"/api/v1/namespaces/{metadata['namespace']}/pods?dryRun=All", pod)
    except ApiError as error:
        return error
    return None


def pod_is_admitted(layout: Layout, spec: Action) -> None:
    """No webhook would fail on a new pod of the workload at `path`."""
    error = pod_refusal(layout, spec["path"])
    # Any other refusal may be for who asks, or for what a controller would add to the pod.
    if error and ("failed calling webhook" in str(error) or not error.status):
        name = str(error).partition("failed calling webhook ")[2].partition(":")[0]
        why = f"webhook {name} cannot be called" if name else str(error)
        raise StepError(f"a new pod of {spec['path'].rpartition('/')[2]} could not be created: {why}")


def await_apis(layout: Layout, spec: Action) -> None:
    """Give the aggregated APIs at `paths` time to be found available. One that is not is the next verify's finding."""
    api, deadline = layout.open_api(), time.monotonic() + _RECHECK
    for path in spec["paths"]:
        while time.monotonic() < deadline:
            with contextlib.suppress(ApiError):
                api.request("GET", path)
                break
            time.sleep(0.5)


def restart_workload(layout: Layout, spec: Action) -> None:
    """As `kubectl rollout restart` does, so that the workload's own strategy sets the pace."""
    now = time.time()
    # With its fraction, since a restore may follow within the second and must make a new template too.
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
    patch = {"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": stamp}}}}}
    layout.open_api().request("PATCH", f"{spec['path']}?fieldManager=apiwire", patch, "application/merge-patch+json")


def _progress(workload: dict[str, Any], spare: int) -> tuple[int, str | None]:
    """How far the rollout has come, and what it still lacks. `spare` pods were down before it began."""
    status = workload.get("status", {})
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return 0, "its controller has not seen the change"
    if workload["kind"] == "DaemonSet":
        desired, updated = status.get("desiredNumberScheduled", 0), status.get("updatedNumberScheduled", 0)
        available, old = status.get("numberAvailable", 0), desired - updated - spare
    else:
        desired, updated = workload["spec"]["replicas"], status.get("updatedReplicas", 0)
        available, old = status.get("availableReplicas", 0), max(status.get("replicas", 0), desired) - updated
    needed = max(desired - spare, min(desired, 1))
    if old <= 0 and min(updated, available) >= needed:
        return updated + available, None
    return updated + available, f"of {desired} pods, {updated} are new and {available} are available"


def rolled_out(layout: Layout, spec: Action) -> None:
    """Every pod is new and stays available. A large rollout is slow, so only one that stands still times out."""
    api, best = layout.open_api(), -1
    moved = lacked = time.monotonic()
    while True:
        try:
            progress, lacking = _progress(api.request("GET", spec["path"]), spec["spare"])
        except ApiError as error:
            progress, lacking = best, str(error)
        now = time.monotonic()
        if progress > best:
            best, moved = progress, now
        if lacking:
            lacked = now
            if now - moved > spec["seconds"]:
                raise StepError(f"the rollout of {spec['subject']} has stood still for {spec['seconds']} s: {lacking}")
        elif now - lacked > SETTLE:
            return
        time.sleep(0.5)


def kubelet_api(layout: Layout, spec: Action) -> Api:
    return node_api(spec["server"], spec["credential"] or "", layout.seconds)


def _own_pods(api: Api, spec: Action) -> Iterator[tuple[str, dict[str, Any]]]:
    """This node's pods of a DaemonSet, each after its path."""
    path = f"/api/v1/namespaces/{quote(spec['namespace'])}/pods"
    for pod in api.items(f"{path}?{urlencode({'fieldSelector': 'spec.nodeName=' + spec['node']})}"):
        owners = [(owner["kind"], owner["name"]) for owner in pod["metadata"].get("ownerReferences", [])]
        if ("DaemonSet", spec["daemonset"]) in owners:
            yield f"{path}/{pod['metadata']['name']}", pod


def restart_own_pod(layout: Layout, spec: Action) -> None:
    """Delete this node's pod of a DaemonSet as the kubelet, which may delete its own pods and no others."""
    api = kubelet_api(layout, spec)
    for path, _ in _own_pods(api, spec):
        try:
            api.request("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise


def own_pod_replaced(layout: Layout, spec: Action) -> None:
    """This node's pod of a DaemonSet started after the step did, and has stayed ready."""
    for _, pod in _own_pods(kubelet_api(layout, spec), spec):
        conditions = [] if "deletionTimestamp" in pod["metadata"] else pod.get("status", {}).get("conditions", [])
        for condition in conditions:
            # The kubelet writes this time, so it is by this node's clock.
            is_ready = (condition["type"], condition["status"]) == ("Ready", "True")
            if is_ready and int(spec["since"]) <= seconds_of(condition["lastTransitionTime"]) < time.time() - SETTLE:
                return
    raise StepError(f"no new pod of {spec['daemonset']} is ready on this node")


def tunnel_verifies(layout: Layout, spec: Action) -> None:
    """The konnectivity server's certificate verifies from here. What follows the handshake is gRPC."""
    for attempt in probe(spec, layout.seconds)["attempts"]:
        if "certificate" not in attempt:
            raise StepError(
                f"{spec['server']} does not verify from this node: {attempt['detail']}. "
                "The konnectivity server may need a restart to load a new certificate"
            )
