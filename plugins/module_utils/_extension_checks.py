"""Checks and proofs that ask the API about Services and workloads."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from ._api import ApiError
from ._errors import StepError
from ._layout import Layout

# The API server tries an unavailable APIService again at least every 30 s.
_RECHECK = 45


def endpoints_exclude(layout: Layout, spec: dict[str, Any]) -> None:
    """The slices at `path` have a ready endpoint, and none is among `pods`."""
    endpoints = [endpoint for one in layout.open_api().items(spec["path"]) for endpoint in one.get("endpoints") or []]
    ready = {one.get("targetRef", {}).get("name") for one in endpoints if one["conditions"].get("ready") is not False}
    if not ready:
        raise StepError("the Service has no ready endpoint")
    if ready.intersection(spec["pods"]):
        raise StepError("the Service still leads to the other pods; is a controller manager leading?")


def pod_refusal(layout: Layout, path: str) -> ApiError | None:
    """What the API says against a new pod of the workload at `path`. A dry run stores nothing."""
    try:
        api = layout.open_api()
        found = api.request("GET", path)
        template, metadata = found["spec"]["template"], found["metadata"]
        pod = {**template, "metadata": {**template["metadata"], "generateName": metadata["name"][:50] + "-"}}
        api.request("POST", f"/api/v1/namespaces/{metadata['namespace']}/pods?dryRun=All", pod)
    except ApiError as error:
        return error
    return None


def pod_is_admitted(layout: Layout, spec: dict[str, Any]) -> None:
    """No webhook would fail on a new pod of the workload at `path`."""
    error = pod_refusal(layout, spec["path"])
    # Any other refusal may be for who asks, or for what a controller would add to the pod.
    if error and ("failed calling webhook" in str(error) or not error.status):
        name = str(error).partition("failed calling webhook ")[2].partition(":")[0]
        why = f"webhook {name} cannot be called" if name else str(error)
        raise StepError(f"a new pod of {spec['path'].rpartition('/')[2]} could not be created: {why}")


def await_apis(layout: Layout, spec: dict[str, Any]) -> None:
    """Give the aggregated APIs at `paths` time to be found available. One that is not is the next verify's finding."""
    api, deadline = layout.open_api(), time.monotonic() + _RECHECK
    for path in spec["paths"]:
        while time.monotonic() < deadline:
            with contextlib.suppress(ApiError):
                api.request("GET", path)
                break
            time.sleep(0.5)
