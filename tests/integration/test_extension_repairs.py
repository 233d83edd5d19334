"""Repairs of webhooks and aggregated APIs on the light lab, judged by real calls, and their refusals."""

import base64
import contextlib
import json
import shutil

import pytest
import yaml
from cryptography.x509.oid import ExtendedKeyUsageOID
from direct import job
from following import follow
from lab.base import KUBEADM_CONFIG
from lab.extensions import objects
from lab.extensions.access import PATIENT, api_alone
from lab.extensions.network import pod_network
from lab.extensions.objects import issue
from lab.extensions.server import AUTHENTICATION
from support import shared

pytestmark = pytest.mark.xdist_group("extension-repairs")
CA, OLD_CA = issue("Lab CA", ca=True), issue("Old CA", ca=True)
MANAGER, NAME = {"control-plane": "controller-manager"}, "app.kubernetes.io/name"
HELM = {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": {"meta.helm.sh/release-name": "aso"}}
MANIFEST, FLAG = "/etc/kubernetes/manifests/kube-apiserver.yaml", "--requestheader-allowed-names=front-proxy-client"
NAMES = "requestheader-allowed-names"


@pytest.fixture(scope="module")
def running():
    with pod_network() as network:
        yield network


@pytest.fixture
def network(running):
    lab = running.lab
    for node in lab.control_plane:
        shutil.copy(lab.directory / "pristine" / node / "root" / MANIFEST[1:], lab.path(node, MANIFEST))
    if not all(lab.pod(node).is_current() for node in lab.control_plane):
        restart(running)
    set_names(running, '["front-proxy-client"]')
    yield running
    running.clear()


def run(network, name, *rules, check=False, **variables):
    return job(network.lab, name, {**PATIENT, "apiwire_also_repair": list(rules), **variables}, check=check)


def own(namespace, ca=CA, **more):
    return issue(f"hook.{namespace}.svc", ca, **more)


def serve(network, namespace, ready, selector, bundle=CA.pem, service=None, **hook):
    made = network.create(objects.service(namespace, "hook", selector, **(service or {})))
    network.route(made, ready)
    return made, network.create(objects.webhook(namespace, objects.client_config(namespace, "hook", bundle), **hook))


def failures(network, hook, calls=10):
    return sum(bool(network.admission_failure(hook)) for _ in range(calls))


def fixes(result, rule):
    assert not any(one["repairable"] for one in result.findings(rule)), result.output
    return {one["subject"]: one["fix"] for one in result.findings(rule)}


def test_a_selector_is_narrowed_on_request_and_rolled_back(network):
    for workload, version in (("aso", "v1"), ("aso-canary", "v2")):
        network.pod("capi", workload, {**MANAGER, NAME: "aso", "app.kubernetes.io/version": version}, own("capi"))
    network.pod("capi", "kubeadm", MANAGER, issue("kubeadm.capi.svc", CA))
    network.pod("capi", "azure", {**MANAGER, NAME: "capz"}, issue("azure.capi.svc", OLD_CA))
    service, _ = serve(network, "capi", 4, MANAGER, service={"metadata": HELM})
    assert failures(network, "capi")

    unasked = run(network, "repair")
    (finding,) = unasked.findings("extension-selector")
    assert (unasked.rc, unasked.report["changes"], finding["opt_in"]) == (2, [], True)
    assert "Helm release aso" in finding["fix"]
    assert len(run(network, "repair", "extension-selector", check=True).report["changes"]) == 1
    assert network.get(service)["spec"]["selector"] == MANAGER

    repaired = run(network, "repair", "extension-selector")
    assert repaired.rc == 0, repaired.output
    assert network.get(service)["spec"]["selector"] == {**MANAGER, NAME: "aso"}
    network.route(service, 2)
    assert failures(network, "capi", 100) == 0

    assert run(network, "rollback").rc == 0
    assert network.get(service)["spec"]["selector"] == MANAGER


def test_a_bundle_is_refreshed_from_the_secret_and_never_from_the_wire(network):
    app = {"app": "hook"}
    network.pod("rotated", "hook", app, own("rotated"))
    _, hook = serve(network, "rotated", 1, app, OLD_CA.pem)
    api = network.create(objects.api_service("rotated.test", objects.client_config("rotated", "hook", None)))
    network.pod("midway", "old", app, own("midway", OLD_CA))
    network.pod("midway", "new", app, own("midway"))
    _, midway = serve(network, "midway", 2, app, OLD_CA.pem)
    network.pod("wire", "hook", app, own("wire"), secret={"tls.crt": None})
    injected = {"annotations": {"cert-manager.io/inject-ca-from": "injected/serving"}}
    network.pod("injected", "hook", app, own("injected"))
    kept = [serve(network, "wire", 1, app, OLD_CA.pem)[1]]
    kept += [serve(network, "injected", 1, app, OLD_CA.pem, metadata=injected)[1]]
    assert all(failures(network, name, 4) for name in ("rotated", "midway", "wire", "injected"))

    result = run(network, "repair", "extension-ca-bundle")
    said = fixes(result, "extension-ca-bundle")
    assert said.keys() == {"ValidatingWebhookConfiguration/wire", "ValidatingWebhookConfiguration/injected"}
    assert "cert-manager's Certificate injected/serving" in said["ValidatingWebhookConfiguration/injected"]
    assert [network.get(one) for one in kept] == kept
    assert failures(network, "rotated") + failures(network, "midway") == 0
    network.lab.wait_for("the aggregated API", lambda: not network.failure("GET", "/apis/rotated.test/v1"))
    (now,) = network.get(hook)["webhooks"]
    assert base64.b64decode(now["clientConfig"].pop("caBundle")).decode() == CA.pem
    assert {**now, "clientConfig": None} == {**hook["webhooks"][0], "clientConfig": None}

    assert run(network, "rollback").rc == 0
    assert [network.get(one)["webhooks"] for one in (hook, midway)] == [hook["webhooks"], midway["webhooks"]]
    assert network.get(api)["spec"] == api["spec"]


def test_a_workload_that_could_not_come_back_is_not_restarted(network):
    def build(namespace, labels, **pod):
        network.pod(namespace, "hook", labels, own(namespace, days=(-9, -1)), mounts=own(namespace), **pod)
        serve(network, namespace, 1, labels, resources=["pods"])
        return objects.made("apps/v1", "Deployment", "hook", namespace)

    workloads = [
        build("recreated", {"app": "hook"}, spec={"strategy": {"type": "Recreate"}}),
        build("paused", {"app": "hook"}, spec={"paused": True}),
        build("self-guarding", {"hook": "self-guarding"}),
    ]
    # A check that fails is tried again for this long.
    result = run(network, "repair", "extension-stale-certificate", apiwire_timeout=10)
    said = {one["subject"]: one["fix"] for one in result.findings("extension-stale-certificate")}
    assert "could stop the last one first" in said["Deployment/recreated/hook"]
    assert "is paused" in said["Deployment/paused/hook"]
    assert 'could not be created: webhook "self-guarding.lab.test" cannot be called' in result.report["error"]
    assert [network.get(one)["metadata"]["generation"] for one in workloads] == [1, 1, 1]


def set_names(network, text):
    network.request("PATCH", AUTHENTICATION, {"data": {NAMES: text}}, "application/merge-patch+json")


def restart(network):
    for node in network.lab.control_plane:
        network.lab.stop_api_server(node)
        network.lab.pod(node).start()
    for api in range(2):
        network.lab.wait_for("the API", lambda api=api: "HTTP 200" in network.failure("GET", "/readyz", api=api), 300)


def test_a_repair_of_the_list_alone_waits_until_the_api_answers(network):
    """While the JSON is invalid, the API servers cannot add the name themselves."""
    set_names(network, "[aggregator]")
    network.pod("strict", "hook", {"app": "hook"}, own("strict"), picky=True)
    network.route(network.create(objects.service("strict", "hook", {"app": "hook"})), 1)
    api = network.create(objects.api_service("strict.test", objects.client_config("strict", "hook", CA.pem)))
    network.lab.wait_for("the symptom", lambda: "bad certificate" in json.dumps(network.get(api)), 120)
    result = run(network, "repair", "front-proxy-allowed-names")
    assert (result.rc, len(result.report["changes"])) == (0, 1), result.output
    assert not network.failure("GET", "/apis/strict.test/v1")


@pytest.mark.long
def test_the_steps_for_a_wrong_port_and_an_unmarked_ca_lead_to_calls_that_work(network):
    unmarked = issue("Unmarked CA", sans=False)
    # By namespace: the issuer, the Service's targetPort, and the port that the webhook calls.
    cases = {
        "unmarked": (unmarked, objects.PORT, 443),
        "called-port": (CA, objects.PORT, 8443),
        "target-name": (CA, "tls", 443),
        "target-port": (CA, 8443, 443),
    }
    services = {}
    for name, (issuer, target, port) in cases.items():
        network.pod(name, "hook", MANAGER, own(name, issuer))
        services[name] = network.create(objects.service(name, "hook", MANAGER, target))
        network.create(objects.webhook(name, objects.client_config(name, "hook", issuer.pem, port)))
    for name in ("unmarked", "called-port", "target-port"):
        network.route(services[name], 1)
    network.lab.wait_for("all calls to fail", lambda: all(map(network.admission_failure, cases)), pause=2)

    findings = run(network, "verify").findings(severity="error")
    assert len(findings) == len(cases), findings
    for finding in findings:
        follow(network.lab, finding)
    for service in services.values():
        network.lab.wait_for("endpoints", lambda one=service: f":{objects.PORT}" in str(network.endpoints(one)))
        network.route(service, 1)
    network.lab.wait_for("all calls to work", lambda: not any(map(network.admission_failure, cases)), pause=2)


def test_a_front_proxy_certificate_from_another_ca_is_named_on_its_node(network):
    files = [network.lab.path("cp2", f"/etc/kubernetes/pki/front-proxy-client.{end}") for end in ("crt", "key")]
    before = [file.read_text() for file in files]
    other = issue("front-proxy-client", OLD_CA, usage=ExtendedKeyUsageOID.CLIENT_AUTH)
    try:
        for file, text in zip(files, (other.pem, other.key_pem), strict=True):
            file.write_text(text)
        (finding,) = run(network, "verify").findings(severity="error")
        follow(network.lab, finding)
        authority = files[0].with_name("front-proxy-ca.crt")
        network.lab.run("cp2", "openssl", "verify", "-purpose", "sslclient", "-CAfile", authority, files[0])
    finally:
        for file, text in zip(files, before, strict=True):
            file.write_text(text)
    assert (finding["rule"], finding["hosts"], finding["subject"]) == (
        "front-proxy-certificate",
        ["cp2"],
        str(files[0]),
    )


@contextlib.contextmanager
def as_if_managed(network):
    def label(value):
        for node in network.lab.control_plane:
            labels = {"node-role.kubernetes.io/control-plane": value}
            network.patch(objects.made("v1", "Node", node), {"metadata": {"labels": labels}})

    label(None)
    try:
        yield
    finally:
        label("")


@pytest.mark.long
def test_an_empty_list_is_the_cause_only_with_a_server_that_rejects_it(network):
    lab = network.lab
    healthy = [lab.path(node, MANIFEST).read_text() for node in lab.control_plane]
    for node in lab.control_plane:
        lab.replace_in_file(node, MANIFEST, FLAG, f"--{NAMES}=")
    broken = [lab.path(node, MANIFEST).read_text() for node in lab.control_plane]
    config = yaml.safe_load(shared(lab, KUBEADM_CONFIG))
    listed = not config["apiVersion"].endswith("v1beta3")
    config["apiServer"]["extraArgs"] = [{"name": NAMES, "value": ""}] if listed else {NAMES: ""}
    lab.replace_in_configmap(*KUBEADM_CONFIG, shared(lab, KUBEADM_CONFIG), yaml.safe_dump(config))
    restart(network)
    set_names(network, "[]")
    assert run(network, "verify").rc == 0

    network.pod("cdi", "hook", {"app": "cdi"}, own("cdi"), picky=True)
    network.route(network.create(objects.service("cdi", "hook", {"app": "cdi"})), 1)
    api = network.create(objects.api_service("upload.cdi.test", objects.client_config("cdi", "hook", CA.pem)))
    lab.wait_for("the symptom", lambda: "remote error: tls: bad certificate" in json.dumps(network.get(api)), 120)
    assert "HTTP 503" in network.failure("GET", "/apis/upload.cdi.test/v1")
    with as_if_managed(network):
        managed = job(lab, "verify", **api_alone(lab, least=True))
    assert "your provider's setting" in managed.findings("front-proxy-allowed-names")[0]["fix"]
    for result in (run(network, "verify"), managed):
        (finding,) = result.findings(severity="error")
        assert finding["rule"] == "front-proxy-allowed-names"
        assert "APIService/v1.upload.cdi.test rejects" in finding["cause"]
        assert "Upgrade that server" in finding["fix"]
        assert f"set --{NAMES}" in finding["fix"]

    down = []

    def count(_):
        down.append(sum("HTTP 200" not in network.failure("GET", "/readyz", api=api) for api in range(2)))

    variables = {**PATIENT, "apiwire_also_repair": "front-proxy-allowed-names"}
    result = job(lab, "repair", variables, before_round=count)
    assert result.rc == 0, result.output
    assert [change["host"] for change in result.report["changes"] if change["restarts"]] == ["cp1", "cp2"]
    assert not any(down)
    assert [lab.path(node, MANIFEST).read_text() for node in lab.control_plane] == healthy
    assert "front-proxy-client" in shared(lab, KUBEADM_CONFIG)
    assert not any(network.failure("GET", "/apis/upload.cdi.test/v1", api=api) for api in range(2))

    result = run(network, "rollback")
    assert result.rc == 0, result.output
    assert [lab.path(node, MANIFEST).read_text() for node in lab.control_plane] == broken
    assert all(lab.pod(node).is_current() for node in lab.control_plane)
    assert network.settings()[NAMES] == "[]"


def test_an_api_server_with_a_proxy_and_without_its_flags_is_named(network):
    lab = network.lab
    network.pod("proxied", "hook", {"app": "hook"}, own("proxied"))
    serve(network, "proxied", 1, {"app": "hook"})
    network.create(objects.api_service("proxied.test", objects.client_config("proxied", "hook", CA.pem)))
    proxy = f"http://user:hunter2@127.0.0.1:{lab.reserve_port()}"
    for node, exempt in (("cp1", ".svc,10.96.0.0/12"), ("cp2", ".cluster.local,10.244.0.0/16")):
        pod = yaml.safe_load(lab.path(node, MANIFEST).read_text())
        container = pod["spec"]["containers"][0]
        container["env"] = [{"name": "HTTPS_PROXY", "value": proxy}, {"name": "NO_PROXY", "value": exempt}]
        if node == "cp2":
            container["command"] = [word for word in container["command"] if not word.startswith("--proxy-client")]
        lab.path(node, MANIFEST).write_text(yaml.safe_dump(pod))
    restart(network)
    assert not network.admission_failure("proxied")
    assert "proxyconnect" in network.admission_failure("proxied", api=1)

    result = run(network, "verify")
    assert {tuple(one["hosts"]) for one in result.findings("extension-no-proxy")} == {("cp2",)}
    assert sorted(one["fix"].partition(" to NO_PROXY")[0] for one in result.findings("extension-no-proxy")) == [
        "Add .svc",
        "Add 10.96.0.0/12",
    ]
    (flags,) = result.findings("front-proxy-flags", "error")
    assert flags["hosts"] == ["cp2"]
    assert "--proxy-client-cert-file" in flags["cause"]
    assert "hunter2" not in "".join(file.read_text() for file in result.report_dir.iterdir())

    follow(lab, result.findings("extension-no-proxy")[0])
    follow(lab, flags)
    restart(network)
    assert not network.admission_failure("proxied", api=1)
    assert not {"extension-no-proxy", "front-proxy-flags"} & {one["rule"] for one in run(network, "verify").findings()}


@pytest.mark.long
def test_an_external_name_under_aggregator_routing_gets_endpoints(network):
    lab, address = network.lab, "10.244.200.1"
    lab.replace_in_file("cp2", MANIFEST, FLAG, f"{FLAG}\n    - --enable-aggregator-routing=true")
    restart(network)
    network.serve((address, 443), own("routed"))
    spec = {"type": "ExternalName", "externalName": address}
    service = network.create(objects.made("v1", "Service", "hook", "routed", spec=spec))
    network.create(objects.webhook("routed", objects.client_config("routed", "hook", CA.pem)))
    lab.wait_for("calls from cp2 to fail", lambda: network.admission_failure("routed", api=1))
    assert network.admission_failure("routed", api=0) is None

    (finding,) = run(network, "verify").findings(severity="error")
    assert (finding["rule"], finding["hosts"]) == ("extension-service", ["cp2"])
    follow(lab, finding)
    network.route(service, 1)
    lab.wait_for("calls to work", lambda: not any(network.admission_failure("routed", api) for api in (0, 1)))
    assert run(network, "verify").findings(severity="error") == []
