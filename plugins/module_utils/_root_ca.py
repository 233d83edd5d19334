"""kube-root-ca.crt: the workloads that are older than it, and the proofs that pods are given a renewed CA."""

from __future__ import annotations

import contextlib
import glob
import os
import time
from typing import Any, TypedDict

from ._api import seconds_of
from ._errors import StepError
from ._files import CERTIFICATE, read_text
from ._journal import Action
from ._layout import Layout

ROOT_CA = "kube-root-ca.crt"
_CONFIGMAPS = "/api/v1/namespaces/kube-system/configmaps"
_ONLY_ROOT_CA = f"fieldSelector=metadata.name%3D{ROOT_CA}"
_MOUNTED = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
# A kubelet refreshes a pod's volumes every 60 to 90 s, and a container that starts before then reads the old file.
_VOLUME_SYNC = 90


class EarlierWorkload(TypedDict):
    """One that has containers from before kube-root-ca.crt last changed."""

    namespace: str
    kind: str
    name: str
    # When the oldest of them started, and where they run.
    started: float
    nodes: list[str]


class EarlierWorkloads(TypedDict, total=False):
    workloads: list[EarlierWorkload]
    # The API servers' client CAs. They keep an old one beside the new until it expires.
    client_ca: str


def _mounts_root_ca(pod: dict[str, Any]) -> bool:
    volumes = pod["spec"].get("volumes") or []
    sources = [*volumes, *(source for volume in volumes for source in volume.get("projected", {}).get("sources") or [])]
    return any(source.get("configMap", {}).get("name") == ROOT_CA for source in sources)


def _workload_of(pod: dict[str, Any]) -> tuple[str, str]:
    metadata = pod["metadata"]
    suffix = "-" + metadata.get("labels", {}).get("pod-template-hash", "")
    for owner in metadata.get("ownerReferences", []):
        if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
            return "Deployment", owner["name"][: -len(suffix)]
        if owner["kind"] in ("DaemonSet", "StatefulSet"):
            return owner["kind"], owner["name"]
    return "Pod", metadata["name"]


def earlier_workloads(layout: Layout, _: object) -> EarlierWorkloads:
    """Pods are listed only if kube-root-ca.crt has ever changed. All the times are the API's or a kubelet's."""
    if layout.other_layout:
        return {}
    api = layout.open_api()
    metadata: dict[str, Any] = next((item["metadata"] for item in api.items(f"{_CONFIGMAPS}?{_ONLY_ROOT_CA}")), {})
    writes = [entry["time"] for entry in metadata.get("managedFields", []) if "f:data" in entry.get("fieldsV1", {})]
    if not writes or (changed := seconds_of(max(writes))) <= seconds_of(metadata["creationTimestamp"]):
        return {}
    workloads: dict[tuple[str, str, str], EarlierWorkload] = {}
    for pod in api.items("/api/v1/pods?fieldSelector=status.phase%3DRunning"):
        states = (container["state"] for container in pod["status"].get("containerStatuses", []))
        starts = [seconds_of(state["running"]["startedAt"]) for state in states if "running" in state]
        is_earlier = seconds_of(pod["metadata"]["creationTimestamp"]) < changed
        is_staying = "deletionTimestamp" not in pod["metadata"]
        if is_earlier and is_staying and starts and min(starts) < changed + _VOLUME_SYNC and _mounts_root_ca(pod):
            namespace, (kind, name) = pod["metadata"]["namespace"], _workload_of(pod)
            workload = workloads.setdefault(
                (namespace, kind, name),
                {"namespace": namespace, "kind": kind, "name": name, "started": min(starts), "nodes": []},
            )
            workload["started"] = min(workload["started"], *starts)
            workload["nodes"].append(pod["spec"]["nodeName"])
    authentication = api.request("GET", f"{_CONFIGMAPS}/extension-apiserver-authentication")
    client_ca = "\n".join(CERTIFICATE.findall(authentication.get("data", {}).get("client-ca-file", "")))
    return {"workloads": list(workloads.values()), "client_ca": client_ca}


def _holds(bundle: str, certificate: str) -> bool:
    return "".join(certificate.split()) in "".join(bundle.split())


def ca_published(layout: Layout, spec: Action) -> None:
    """Every namespace's kube-root-ca.crt has this CA."""
    api = layout.open_api()
    # The controller manager passes over a namespace that is being deleted.
    active = {item["metadata"]["name"] for item in api.items("/api/v1/namespaces?fieldSelector=status.phase%3DActive")}
    for configmap in api.items(f"/api/v1/configmaps?{_ONLY_ROOT_CA}"):
        is_given = _holds(configmap.get("data", {}).get("ca.crt", ""), spec["ca"])
        if configmap["metadata"]["namespace"] in active and not is_given:
            raise StepError(
                f"{ROOT_CA} in {configmap['metadata']['namespace']} still has the old CA. "
                "Check that a controller manager leads, and what its --root-ca-file holds"
            )


def ca_mounted(layout: Layout, spec: Action) -> None:
    """The kubelet has given this CA to the pod of a process."""
    processes = layout.running(spec["process"])
    if not processes:
        raise StepError(f"no {spec['process']} runs on this node")
    for process in processes:
        # The image's /var/run is often a link to /run, which from here would lead to the node's own.
        paths = (f"/proc/{process.pid}/root{path}" for path in (_MOUNTED[len("/var") :], _MOUNTED))
        if not any(_holds(read_text(path), spec["ca"]) for path in paths if os.path.exists(path)):
            raise StepError(f"the pod of {spec['process']} has not been given the renewed CA")


def await_mounted_ca(layout: Layout, spec: Action) -> None:
    """Give the kubelet time to refresh the pods that run on. Whether it did is judged afterwards."""
    pods = os.path.join(glob.escape(layout.flag_of("kubelet", "root-dir") or "/var/lib/kubelet"), "pods")
    pattern = f"{pods}/*/volumes/kubernetes.io~projected/kube-api-access-*/ca.crt"
    deadline = time.monotonic() + 1.5 * _VOLUME_SYNC
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if all(_holds(read_text(path), spec["ca"]) for path in glob.glob(pattern)):
                return
        time.sleep(1)
