"""Webhooks and aggregated APIs, with their Services and pods. Each function is a change for `Cluster.then`."""

from . import pki, readings, wire
from .api import resource
from .texts import encode

NAMESPACE, HOST, CLUSTER_IP, PORT = "apps", "hook.apps.svc", "10.96.0.50", 9443
APP = {"app": "hook"}
HOOK_CA, OLD_CA = pki.authority("Webhook CA"), pki.authority("Old CA")
# The only CA that the API servers' system trusts.
PUBLIC_CA = pki.authority("Public CA")
DISCOVERY = "/apis/metrics.example.test/v1"
# The subjects of findings.
SERVICE, DEPLOYMENT = "Service/apps/hook", "Deployment/apps/hook"
WEBHOOK, API_SERVICE = "ValidatingWebhookConfiguration/hook", "APIService/v1.metrics.example.test"
CRD = "CustomResourceDefinition/widgets.example.test"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods/"
_ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%", "maxSurge": "25%"}}


def server_pair(name=HOST, by=HOOK_CA, **options):
    return pki.issue(name, by, **{"sans": (name,), "usage": pki.SERVER, **options})


def with_chain(pair, *issuers):
    return pki.Pair("".join(link.certificate for link in (pair, *issuers)), pair.key)


def pod_address(number):
    return f"10.244.0.{number}:{PORT}"


def _pods(cluster):
    return [item for path, item in cluster.objects.items() if path.startswith(_PODS)]


def _verified(answer, spec):
    """What a client makes of an answer if it verifies, in OpenSSL's words."""
    if "ca" not in spec or not answer.certificate:
        return answer
    if not pki.is_trusted(answer.certificate, PUBLIC_CA.certificate if spec["ca"] == "system" else spec["ca"]):
        return wire.Answer("tls", "tls", "unable to get local issuer certificate")
    return answer if pki.is_in_date(answer.certificate) else wire.Answer("tls", "tls", "certificate has expired")


def _attempt(answer):
    attempt = {key: value for key, value in vars(answer).items() if value is not None}
    return {**attempt, "certificate": pki.blocks(answer.certificate)[0] + "\n"} if answer.certificate else attempt


def _probe(cluster, host, spec):
    reading = readings.probe(cluster, host, spec)
    if "ca" in spec:
        answers = wire.dial(cluster, host, spec["server"])
        reading["attempts"] = [{**_attempt(_verified(answer, spec)), "count": 1} for answer in answers]
    return reading


def _forwarded_probe(cluster, host, spec):
    address = cluster.objects[_PODS + spec["pod"]]["status"]["podIP"]
    answer = cluster.routes.get((address, spec["port"]), [wire.REFUSED])[0]
    return {"attempts": [_attempt(_verified(answer, spec))]}


def pod(
    cluster,
    serves=None,
    workload="hook",
    labels=APP,
    *,
    mounts=None,
    ca=HOOK_CA,
    revision="a1",
    ready=True,
    by_hand=None,
    metadata=None,
    **spec,
):
    """Add a Deployment's pod, at the next `pod_address`.

    It `serves` a pair, or gives a wire.Answer. Its Secret holds that pair or `mounts`, with `ca`; False leaves it out.
    `by_hand` are labels that the template lacks. `metadata` and the other keywords are the Deployment's.
    """
    serves, number = serves or server_pair(), len(_pods(cluster)) + 1
    is_pair = isinstance(serves, pki.Pair)
    if mounts is None and is_pair:
        mounts = serves
    if mounts:
        data = {"tls.crt": mounts.certificate, "tls.key": mounts.key, "ca.crt": ca.certificate if ca else ""}
        data = {key: encode(text) for key, text in data.items()}
        cluster.add(resource("v1", "Secret", f"{NAMESPACE}/{workload}-tls", data=data))
    template = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
    spec = {"replicas": 1, "strategy": _ROLLING, **template, **spec}
    cluster.add(resource("apps/v1", "Deployment", f"{NAMESPACE}/{workload}", metadata=metadata or {}, spec=spec))
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{workload}-{revision}", "controller": True}
    item = resource(
        "v1",
        "Pod",
        f"{NAMESPACE}/{workload}-{revision}-{number}",
        {**labels, **(by_hand or {}), "pod-template-hash": revision},
        metadata={"ownerReferences": [owner]},
        spec={
            "containers": [{"ports": [{"name": "webhook", "containerPort": PORT}]}],
            "volumes": [{"secret": {"secretName": f"{workload}-tls"}}] if mounts else [],
        },
        status={"podIP": wire.split(pod_address(number))[0], "ready": ready},
    )
    cluster.add(item).serve(pod_address(number), wire.serving(serves) if is_pair else serves)


def service(cluster, selector=APP, target=PORT, metadata=None, ports=(), **spec):
    """Add the Service, with endpoints for the pods that there are. `ports` are further ones."""
    selected = [item for item in _pods(cluster) if selector and selector.items() <= item["metadata"]["labels"].items()]
    port = {"webhook": PORT}.get(target, target)
    endpoints = [
        {
            "addresses": [item["status"]["podIP"]],
            "conditions": {"ready": item["status"]["ready"]},
            "targetRef": {"kind": "Pod", "name": item["metadata"]["name"], "namespace": NAMESPACE},
        }
        for item in selected
    ]
    ports = [{"name": "https", "port": 443, "protocol": "TCP", "targetPort": target}, *ports]
    spec = {"clusterIP": CLUSTER_IP, "ipFamilies": ["IPv4"], "selector": selector, "ports": ports, **spec}
    cluster.add(
        resource("v1", "Service", f"{NAMESPACE}/hook", metadata=metadata or {}, spec=spec),
        resource(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            f"{NAMESPACE}/hook-1",
            {"kubernetes.io/service-name": "hook"},
            addressType="IPv4",
            ports=[{"name": "https", "port": port}] if isinstance(port, int) else [],
            endpoints=endpoints,
        ),
    )
    ready = (item["status"]["podIP"] for item in selected if item["status"]["ready"])
    cluster.serve(f"{CLUSTER_IP}:443", *(f"{address}:{PORT}" for address in ready))


def external_name(cluster, name):
    ports = [{"port": 443, "protocol": "TCP"}]
    spec = {"type": "ExternalName", "externalName": name, "ports": ports}
    cluster.add(resource("v1", "Service", f"{NAMESPACE}/hook", spec=spec))


def client_config(bundle=HOOK_CA, url=None, **reference):
    """`bundle` is a CA, a text or None. The keywords replace fields of the reference to the Service."""
    config = {"url": url} if url else {"service": {"namespace": NAMESPACE, "name": "hook", "port": 443, **reference}}
    return {**config, "caBundle": encode(getattr(bundle, "certificate", bundle))} if bundle else config


def _add_caller(cluster, item):
    cluster.add(item).answer("probe", _probe).answer("forwarded_probe", _forwarded_probe)


def webhook(cluster, config=None, kind="Validating", resources=("configmaps",), metadata=None, **fields):
    rules = [{"operations": ["CREATE"], "apiGroups": [""], "resources": list(resources)}] if resources else []
    hook = {"name": "hook.example.test", "failurePolicy": "Fail", "rules": rules, **fields}
    hooks = [{**hook, "clientConfig": config or client_config()}]
    version = "admissionregistration.k8s.io/v1"
    _add_caller(
        cluster, resource(version, f"{kind}WebhookConfiguration", "hook", metadata=metadata or {}, webhooks=hooks)
    )


def conversion(cluster, config=None, versions=("v1", "v2")):
    spec = {
        "versions": [{"name": version} for version in versions],
        "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": config or client_config()}},
    }
    _add_caller(cluster, resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", CRD.split("/")[1], spec=spec))


def api_service(cluster, config=None, unavailable=None, **spec):
    """Its discovery document is served, unless it is `unavailable` with this message."""
    spec = {"group": "metrics.example.test", "version": "v1", **(config or client_config()), **spec}
    condition = {"type": "Available", "status": str(not unavailable), "message": unavailable or "all checks passed"}
    fields = {"spec": spec, "status": {"conditions": [condition]}}
    _add_caller(cluster, resource("apiregistration.k8s.io/v1", "APIService", API_SERVICE.split("/")[1], **fields))
    cluster.objects[DISCOVERY] = {"kind": "APIResourceList"}
    if unavailable:
        cluster.fail(DISCOVERY, 503, "service unavailable")
