"""Webhooks and aggregated APIs on real pods: over SSH, and with the API alone by port-forward."""

import json
import subprocess
from pathlib import Path

import pytest
from lab.extensions import objects, server
from lab.extensions.access import PATIENT, api_alone
from lab.extensions.objects import issue
from lab.proxies import tinyproxy
from lab.system import LabError

CA, MANAGER = issue("Lab CA", ca=True), {"control-plane": "controller-manager"}
MANIFEST, NAMES = "/etc/kubernetes/manifests/kube-apiserver.yaml", "requestheader-allowed-names"
NAME, UPLOAD = "app.kubernetes.io/name", "/apis/upload.cdi.test/v1"


def apply(lab, *items):
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    lab.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=document)


def deploy(lab, name, issued, labels=None, **env):
    apply(lab, objects.secret("default", name, issued))
    container = {
        "ports": [{"containerPort": objects.PORT}],
        "readinessProbe": {"tcpSocket": {"port": objects.PORT}, "periodSeconds": 1, "failureThreshold": 600},
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        "env": [{"name": key, "value": value} for key, value in env.items()],
    }
    pod = {"volumes": [{"name": "tls", "secret": {"secretName": name}}]}
    labels = {NAME: name, **(labels or {})}
    lab.deploy(name, Path(server.__file__).read_text(), labels=labels, container=container, pod=pod, wait=False)


def calls(lab, item, count=100):
    """How many dry runs of creating it succeed, and what the others say."""
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": [item] * count})
    argv = [*lab.kubectl_command(), "create", "--dry-run=server", "--validate=false", "-o", "name", "-f", "-"]
    done = subprocess.run(argv, input=document, capture_output=True, text=True, env=lab.environment())
    return len(done.stdout.splitlines()), done.stderr


def answer(lab, path):
    try:
        return lab.kubectl("get", "--raw", path)
    except LabError as error:
        return str(error)


def install(lab):
    """Three controllers that share a label, a webhook whose certificate has expired, CDI, and a healthy webhook."""
    lab.kubectl(
        *("create", "rolebinding", "cdi", "-n", "kube-system", "--serviceaccount=default:default"),
        "--role=extension-apiserver-authentication-reader",
    )
    for name in ("aso", "capi-kubeadm", "capz"):
        deploy(lab, name, issue(f"{name}.default.svc", CA), MANAGER)
    deploy(lab, "stale", issue("stale.default.svc", CA, days=(-9, -1)))
    deploy(lab, "cdi", issue("cdi.default.svc", CA), PICKY="true")
    names = ("capz", "stale", "cdi")
    apply(
        lab,
        objects.service("default", "aso", MANAGER),
        *(objects.service("default", one, {NAME: one}) for one in names),
    )
    ready = ["wait", "--for=condition=Available", "deployment", "--all", "--timeout=20s"]
    lab.wait_for("the pods", lambda: lab.kubectl(*ready), 600)
    config = {name: objects.client_config("default", name, CA.pem) for name in ("aso", *names)}
    apply(
        lab,
        objects.secret("default", "stale", issue("stale.default.svc", CA)),
        objects.crd("azure.test", config["aso"]),
        objects.webhook("stale", config["stale"]),
        objects.webhook("capz", config["capz"], "Mutating"),
        objects.api_service("upload.cdi.test", config["cdi"]),
    )
    lab.wait_for("the aggregated API", lambda: "APIResourceList" in answer(lab, UPLOAD), 300)


def allow_any_name(lab):
    old = {node: set(lab.pids(node, "kube-apiserver")) for node in lab.control_plane}
    for node in lab.control_plane:
        lab.replace_in_file(node, MANIFEST, f"    - --{NAMES}=front-proxy-client\n", "")

    def restarted(node):
        return set(lab.pids(node, "kube-apiserver")) - old[node]

    for node in lab.control_plane:
        lab.wait_for(f"the API server on {node}", lambda node=node: restarted(node), 300)
    lab.wait_until_healthy()
    lab.kubectl("delete", "configmap", "-n", "kube-system", "extension-apiserver-authentication", "--wait=false")


@pytest.mark.long
def test_both_real_cases_are_named_from_either_side_and_repaired(full, tmp_path):
    widget = objects.made("azure.test/v2", "Widget", "trial")
    install(full)
    allow_any_name(full)
    condition = "/apis/apiregistration.k8s.io/v1/apiservices/v1.upload.cdi.test"
    full.wait_for("CDI's symptom", lambda: "remote error: tls: bad certificate" in answer(full, condition), 300)
    assert "ServiceUnavailable" in answer(full, UPLOAD)
    succeeded, errors = calls(full, widget, 30)
    assert succeeded < 30
    assert "certificate is valid for capi-kubeadm.default.svc, not aso.default.svc" in errors
    assert "certificate has expired" in calls(full, objects.admitted("stale"), 1)[1]

    with tinyproxy(tmp_path, "127.0.0.1", 3128, full.on_controller()) as proxy:
        alone = full.playbook("verify", **api_alone(full, least=True, cluster={"proxy_url": proxy.url()}))
        assert proxy.tunnels()
    assert "the API server's route" in str(alone.report["out_of_scope"])
    # A port-forward proves the certificate, but not the API server's path to it.
    for run, healthy in ((alone, "unchecked"), (full.playbook("verify", PATIENT), "ok")):
        found = {one["rule"]: one for one in run.findings() if one["severity"] != "warning"}
        assert [(rule, one["subject"]) for rule, one in sorted(found.items())] == [
            ("extension-selector", "Service/default/aso"),
            ("extension-stale-certificate", "Deployment/default/stale"),
            ("front-proxy-allowed-names", "ConfigMap/kube-system/extension-apiserver-authentication"),
        ], run.output
        assert "Deployment capi-kubeadm, Deployment capz" in found["extension-selector"]["cause"]
        assert "v1.upload.cdi.test rejects" in found["front-proxy-allowed-names"]["cause"]
        assert {path["status"] for path in run.report["paths"] if "capz" in path["server"]} == {healthy}

    arguments = api_alone(full, apiwire_also_repair="extension-selector,extension-stale-certificate")
    run = full.playbook("repair", **arguments)
    assert [one["rule"] for one in run.findings(severity="error")] == ["front-proxy-allowed-names"], run.output
    assert calls(full, widget)[0] == 100
    assert calls(full, objects.admitted("stale"))[0] == 100

    run = full.playbook("repair", {**PATIENT, "apiwire_also_repair": "front-proxy-allowed-names"})
    assert run.rc == 0, run.output
    assert [change["host"] for change in run.report["changes"] if change["restarts"]] == full.control_plane
    assert "APIResourceList" in answer(full, UPLOAD)

    run = full.playbook("rollback", **arguments)
    assert run.rc == 0, run.output
    assert json.loads(full.kubectl("get", "service", "aso", "-o", "jsonpath={.spec.selector}")) == MANAGER
    assert "restartedAt" not in full.kubectl("get", "deployment", "stale", "-o", "jsonpath={.spec.template}")
