"""Add-ons' objects, in the shape that their manifests and charts give them, and a way to install them for one test."""

import contextlib
import json

HELM = {
    "labels": {"app.kubernetes.io/managed-by": "Helm"},
    "annotations": {"meta.helm.sh/release-name": "cilium", "meta.helm.sh/release-namespace": "kube-system"},
}
NODE_NAME = {"name": "K8S_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}


def container(name, *args, **env):
    variables = [NODE_NAME, *({"name": key, "value": str(value)} for key, value in env.items())]
    return {"name": name, "image": "lab.test/none", "args": list(args), "env": variables}


def service_env(address):
    host, port = address.rsplit(":", 1)
    return {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}


def workload(kind, name, *containers, metadata=None, spec=None, **pod):
    labels = {"k8s-app": name}
    template = {"metadata": {"labels": labels}, "spec": {"hostNetwork": True, "containers": containers, **pod}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "kube-system", **(metadata or {})},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **(spec or {})},
    }


KINDS = ("DaemonSet", "Deployment", "StatefulSet", "CronJob", "Job", "Pod")


def of_kind(kind, name, main):
    item = workload(kind, name, main)
    template = item["spec"]["template"]
    if kind == "Pod":
        return {**item, "apiVersion": "v1", "spec": {**template["spec"], "serviceAccountName": "kube-proxy"}}
    if kind.endswith("Job"):
        job = {"template": {"spec": {**template["spec"], "restartPolicy": "Never"}}}
        spec = job if kind == "Job" else {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}}
        return {**item, "apiVersion": "batch/v1", "spec": spec}
    return item


def by_reference(name, address):
    """A DaemonSet that takes the address from a ConfigMap, as Calico's manifest for eBPF does."""
    main, data = container("main"), dict(zip(("host", "port"), address.rsplit(":", 1), strict=True))
    for key in data:
        source = {"configMapKeyRef": {"name": "settings", "key": key}}
        main["env"].append({"name": f"KUBERNETES_SERVICE_{key.upper()}", "valueFrom": source})
    return [configmap("settings", data), workload("DaemonSet", name, main)]


def configmap(name, data, metadata=None):
    metadata = {"name": name, "namespace": "kube-system", **(metadata or {})}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def kubeconfig(server, user="tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token"):
    return f"""\
# Written by the add-on.
apiVersion: v1
kind: Config
clusterCIDR: 10.244.0.0/16
clusters:
- name: cluster
  cluster:
    {"certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt" * ("tokenFile" in user)}
    server: {server}
users:
- name: addon
  user:
    {user}
contexts:
- name: addon
  context:
    cluster: cluster
    user: addon
current-context: addon
"""


def cilium(address=None, config=None, metadata=None):
    env = service_env(address) if address else {}
    init = [container("config", **env), container("mount-cgroup"), container("clean-cilium-state", **env)]
    agent = container("cilium-agent", "--config-dir=/tmp/cilium/config-map", **env)
    return [
        configmap("cilium-config", {"kube-proxy-replacement": "true", **(config or {})}, metadata),
        workload("DaemonSet", "cilium", agent, initContainers=init, metadata=metadata),
        workload("Deployment", "cilium-operator", container("cilium-operator", **env), metadata=metadata),
    ]


def calico(address=None, **env):
    node = container("calico-node", **env)
    node["envFrom"] = [{"configMapRef": {"name": "kubernetes-services-endpoint", "optional": True}}]
    data = service_env(address) if address else {}
    return [configmap("kubernetes-services-endpoint", data), workload("DaemonSet", "calico-node", node)]


def flannel(address, **options):
    main = container("kube-flannel", "--ip-masq", "--kube-subnet-mgr", f"--kube-api-url=https://{address}")
    return [workload("DaemonSet", "kube-flannel-ds", main, **options)]


def kube_router(address):
    main = container("kube-router", "--run-service-proxy=true", "--master", f"https://{address}")
    return [
        configmap("kube-router-cfg", {"kubeconfig": kubeconfig(f"https://{address}")}),
        workload("DaemonSet", "kube-router", main, volumes=[{"name": "cfg", "configMap": {"name": "kube-router-cfg"}}]),
    ]


def konnectivity(address):
    host, port = address.rsplit(":", 1)
    agent = container("konnectivity-agent", f"--proxy-server-host={host}", f"--proxy-server-port={port}")
    return [workload("DaemonSet", "konnectivity-agent", agent)]


def kube_vip(host, port, **env):
    return container("kube-vip", "manager", address=host, port=port, cp_enable="true", vip_leaderelection="true", **env)


def kube_vip_pod(main, alias="127.0.0.1"):
    spec = {"hostNetwork": True, "containers": [main]}
    spec.update({"hostAliases": [{"ip": alias, "hostnames": ["kubernetes"]}]} if alias else {})
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kube-vip"}, "spec": spec})


def pods(objects, node):
    """What the controllers would run of these workloads on a node. Each gets every ConfigMap among them."""
    maps = [{"name": one["metadata"]["name"]} for one in objects if one["kind"] == "ConfigMap"]
    for one in objects:
        if one["kind"] != "ConfigMap":
            name = one["metadata"]["name"]
            kind, name = ("ReplicaSet", f"{name}-5d78c9869d") if one["kind"] == "Deployment" else (one["kind"], name)
            owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name}
            metadata = {"name": f"{name}-{node}", "namespace": "kube-system", "ownerReferences": [owner]}
            metadata["labels"] = one["spec"]["template"]["metadata"]["labels"]
            spec = {**one["spec"]["template"]["spec"], "nodeName": node, "serviceAccountName": "kube-proxy"}
            spec.update(volumes=[{**named, "configMap": named} for named in maps], terminationGracePeriodSeconds=0)
            yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _send(lab, objects, *command):
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return lab.kubectl(*command, "-f", "-", input=document)


def apply(lab, objects):
    """From the client's side, so that each gets the annotation that repeats its whole manifest."""
    _send(lab, objects, "apply", "--validate=false")


def read_back(lab, objects):
    """What the API holds of them now, without what it keeps for itself."""
    found = json.loads(_send(lab, objects, "get", "-o", "json"))
    return {one["metadata"]["name"]: one.get("data") or one.get("spec") for one in found.get("items", [found])}


@contextlib.contextmanager
def installed(lab, objects):
    apply(lab, objects)
    try:
        yield
    finally:
        _send(lab, objects, "delete", "--wait=false")
