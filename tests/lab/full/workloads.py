"""Real pods and Services."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from ..base import Lab
from ..system import LabError, in_parallel, wait_for
from .images import BASE_IMAGE


def deploy(
    lab: Lab,
    name: str,
    script: str,
    *,
    namespace: str = "default",
    files: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    replicas: int = 1,
    container: Mapping[str, Any] | None = None,
    pod: Mapping[str, Any] | None = None,
    wait: bool = True,
) -> None:
    """Run a Python script as a Deployment, labelled app=NAME. It finds `files` beside itself, in /app.

    `container` and `pod` add fields to those specs; their volumes and mounts join the lab's own.
    """
    container, pod, labels = dict(container or {}), dict(pod or {}), dict(labels or {"app": name})
    mounts = [{"name": "usr", "mountPath": "/usr", "readOnly": True}, {"name": "app", "mountPath": "/app"}]
    volumes = [{"name": "usr", "hostPath": {"path": "/usr"}}, {"name": "app", "configMap": {"name": f"{name}-app"}}]
    container["volumeMounts"] = mounts + container.get("volumeMounts", [])
    pod["volumes"] = volumes + pod.get("volumes", [])
    main = {"name": "main", "image": BASE_IMAGE, "command": ["/usr/bin/python3", "-u", "/app/main.py"], **container}
    spec = {"containers": [main], "terminationGracePeriodSeconds": 1, **pod}
    template = {"metadata": {"labels": labels}, "spec": spec}
    deployment = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    _apply(
        lab,
        namespace,
        _object("v1", "ConfigMap", f"{name}-app", data={"main.py": script, **(files or {})}),
        _object("apps/v1", "Deployment", name, spec=deployment),
    )
    if wait:
        status = ["rollout", "status", "-n", namespace, f"deployment/{name}", "--timeout=20s"]
        wait_for(f"the pods of {name}", lambda: lab.kubectl(*status), 180)


def nodes_without_new_service(lab: Lab, nodes: Sequence[str], seconds: float, *, through_pod: bool) -> list[str]:
    """Create a Service, and return the nodes from which it has not answered after `seconds`.

    Through a pod, this takes the scheduler, the controller manager and a kubelet as well as kube-proxy.
    Otherwise the backend is the load balancer's sshd, and it takes kube-proxy alone.
    """
    name = f"check-{uuid.uuid4().hex[:8]}"
    port = {"port": 80, "targetPort": 8080}
    if through_pod:
        command = ["nc", "-ll", "-p", "8080", "-e", "/busybox/echo", "served"]
        spec = {"containers": [{"name": "main", "image": BASE_IMAGE, "command": command}]}
        spec.update(terminationGracePeriodSeconds=0, tolerations=[{"key": "node-role.kubernetes.io/control-plane"}])
        among = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]} for node in nodes]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": among}}
        backend = _object("v1", "Pod", name, {"app": name}, spec={**spec, "affinity": {"nodeAffinity": required}})
        service = _object("v1", "Service", name, spec={"ports": [port], "selector": {"app": name}})
    else:
        fields = {"addressType": "IPv4", "endpoints": [{"addresses": [lab.address("lb")]}], "ports": [{"port": 22}]}
        backend = _object("discovery.k8s.io/v1", "EndpointSlice", name, {"kubernetes.io/service-name": name}, **fields)
        service = _object("v1", "Service", name, spec={"ports": [port]})
    address = _apply(lab, "default", service, backend)[0]["spec"]["clusterIP"]

    def answers(node: str) -> bool:
        greeting = ["timeout", 2, "bash", "-c", f"head -n 1 </dev/tcp/{address}/80"]
        try:
            return bool(wait_for(name, lambda: lab.run(node, *greeting), seconds, 0.5))
        except LabError:
            return False

    try:
        return [node for node, answered in zip(nodes, in_parallel(answers, nodes), strict=True) if not answered]
    finally:
        lab.kubectl("delete", "--wait=false", f"service/{name}", f"{backend['kind']}/{name}")


def _object(api: str, kind: str, name: str, labels: Mapping[str, str] | None = None, **fields: Any) -> dict[str, Any]:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **fields}


def _apply(lab: Lab, namespace: str, *items: dict[str, Any]) -> list[dict[str, Any]]:
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    options = ["-n", namespace, "--server-side", "--force-conflicts", "--validate=false", "-o", "json"]
    return json.loads(lab.kubectl("apply", *options, "-f", "-", input=document))["items"]
