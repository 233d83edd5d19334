"""Copies besides the servers of the running clients: files that wait for a join, CAs, and manifests."""

import base64
import json
import re
import shutil

import pytest
import yaml
from direct import job
from lab.base import CLUSTER_INFO
from lab.system import LabError, write
from support import contents, dial, failing, shared

KUBELET = "/etc/kubernetes/kubelet.conf"
MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"


def leave_join_files(lab, endpoint):
    bootstrap = yaml.safe_load(lab.path("w1", KUBELET).read_text())
    bootstrap["clusters"][0]["cluster"]["server"] = f"https://{endpoint}"
    bootstrap["users"][0]["user"] = {"token": "abcdef.0123456789abcdef"}
    write(lab.path("w1", "/etc/kubernetes/bootstrap-kubelet.conf"), yaml.safe_dump(bootstrap), 0o600)
    token = {"apiServerEndpoint": endpoint, "token": "abcdef.0123456789abcdef", "unsafeSkipCAVerification": True}
    join = {"apiVersion": "kubeadm.k8s.io/v1beta3", "kind": "JoinConfiguration", "discovery": {"bootstrapToken": token}}
    write(lab.path("w2", "/etc/kubernetes/kubeadm-client.conf"), yaml.safe_dump(join), 0o600)
    init = (lab.directory / "kubeadm/cp1.yaml").read_text().replace("192.0.2.1", lab.address("cp1"))
    write(lab.path("cp1", "/etc/kubernetes/kubeadm-config.yaml"), init.replace(lab.endpoint, endpoint), 0o600)


def test_files_that_no_process_reads_are_repaired_too(light):
    leave_join_files(light, light.endpoint)
    healthy = contents(light)
    assert job(light, "verify").findings() == []

    old = f"{light.lb_host}:{light.reserve_port()}"
    leave_join_files(light, old)
    light.replace_in_file("cp2", "/root/.kube/config", light.endpoint, old)
    with pytest.raises(LabError, match="refused"):
        light.run("cp2", "kubectl", "get", "--raw=/api")
    run = job(light, "verify")
    assert sorted(failing(run)) == [
        ("kubeadm-file-endpoint", "cp1"),
        ("kubeadm-file-endpoint", "w2"),
        ("kubeconfig-server", "cp2"),
        ("kubeconfig-server", "w1"),
    ]
    assert "0123456789abcdef" not in "".join(path.read_text() for path in run.report_dir.iterdir())

    run = job(light, "repair")
    assert (run.rc, contents(light)) == (0, healthy), run.output
    assert "APIVersions" in light.run("cp2", "kubectl", "get", "--raw=/api")


def test_roots_kubeconfig_is_its_owners_choice(light, stranger):
    light.replace_in_file("cp1", "/root/.kube/config", light.endpoint, light.api_server("cp2"))
    foreign = (stranger / "admin.conf").read_text()
    write(light.path("w1", "/root/.kube/config"), foreign.replace(light.endpoint, f"127.0.0.9:{light.reserve_port()}"))
    write(light.path("w2", "/root/.kube/config"), foreign)
    with pytest.raises(LabError, match="certificate signed by unknown authority"):
        light.run("w2", "kubectl", "get", "--raw=/api")
    before = contents(light)
    run = job(light, "repair")
    found = sorted((one["rule"], one["severity"], one["hosts"]) for one in run.findings())
    assert found == [("kubeconfig-ca", "warning", ["w2"]), ("kubeconfig-server", "warning", ["cp1"])]
    assert (run.rc, contents(light)) == (0, before)


def ca_data(*paths):
    return base64.b64encode(b"".join(path.read_bytes() for path in paths)).decode()


def test_another_ca_is_replaced_and_a_bundle_is_left(light, stranger):
    ours, theirs = light.path("cp1", "/etc/kubernetes/pki/ca.crt"), stranger / "ca.crt"
    light.replace_in_file("w2", KUBELET, ca_data(ours), ca_data(theirs, ours))
    healthy = contents(light)
    light.replace_in_file("w1", KUBELET, ca_data(ours), ca_data(theirs))
    light.replace_in_configmap(*CLUSTER_INFO, ca_data(ours), ca_data(theirs))
    with pytest.raises(LabError, match="certificate signed by unknown authority"):
        dial(light, "w1")

    run = job(light, "verify")
    assert failing(run) == [("kubeconfig-ca", "w1"), ("cluster-info-ca",)]
    assert [path["status"] for path in run.report["paths"] if path["client"] == "kubelet"].count("other-ca") == 1
    unanchored = job(light, "repair", limit=["w1", "w2"])
    assert not unanchored.changed

    run = job(light, "repair")
    assert (run.rc, contents(light)) == (0, healthy), run.output
    assert "APIVersions" in dial(light, "w1")
    assert ca_data(ours) in shared(light, CLUSTER_INFO)


def test_a_node_of_another_cluster_is_not_adopted(light, stranger):
    shutil.copy(stranger / "admin.conf", light.path("w1", KUBELET))
    before = contents(light)
    run = job(light, "repair")
    (finding,) = run.findings(severity="error")
    assert (finding["rule"], finding["hosts"], finding["repairable"]) == ("several-clusters", ["w1"], False)
    assert "kubeadm reset" in finding["fix"]
    assert contents(light) == before


def test_a_client_that_the_server_refuses(light, stranger):
    foreign = yaml.safe_load((stranger / "admin.conf").read_text())["users"][0]["user"]
    config = yaml.safe_load(light.path("cp2", "/etc/kubernetes/scheduler.conf").read_text())
    config["users"][0]["user"] = foreign
    light.path("cp2", "/etc/kubernetes/scheduler.conf").write_text(yaml.safe_dump(config))
    with pytest.raises(LabError, match="You must be logged in"):
        dial(light, "cp2", "scheduler.conf")
    assert failing(job(light, "verify")) == [("client-unauthorized", "cp2")]


def test_a_backup_among_the_manifests(light):
    text = light.path("cp1", MANIFEST).read_text()
    write(light.path("cp1", MANIFEST + ".bak"), text.replace("--allow-privileged=true", "--allow-privileged=false"))
    shutil.copy(light.path("cp2", MANIFEST), light.path("cp2", MANIFEST + "~"))
    write(light.path("cp2", "/etc/kubernetes/manifests/.kube-apiserver.yaml.swp"), text)
    found = [(one["rule"], one["severity"], one["subject"]) for one in job(light, "verify").findings()]
    assert found == [
        ("manifest-duplicate", "error", str(light.path("cp1", MANIFEST + ".bak"))),
        ("manifest-duplicate", "warning", str(light.path("cp2", MANIFEST + "~"))),
    ]


def test_a_manifest_that_the_process_has_not_loaded_never_passes(light):
    path = light.path("cp2", MANIFEST)
    text = path.read_text()
    path.write_text(re.sub(r"--secure-port=\d+", f"--secure-port={light.reserve_port()}", text))
    run = job(light, "verify")
    path.write_text(text)
    assert failing(run) == [("manifest-not-loaded", "cp2")]
    assert run.findings()[0]["found"] == f"--secure-port={light.bind_port}"


def test_the_kubernetes_service_sends_pods_to_a_former_api_server(light):
    """The API refuses loopback here, and the addresses are only compared, never dialled."""
    published = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "namespace": "default"},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.7"]}],
        "ports": [{"name": "https", "port": 6443}],
    }
    light.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(published))
    try:
        run, partial = job(light, "verify"), job(light, "verify", limit=["cp1"])
    finally:
        light.kubectl("delete", "endpointslice", "kubernetes")
    assert failing(run) == [("kubernetes-service-endpoints",)]
    assert run.findings()[0]["found"] == "192.0.2.7:6443"
    # It could be the address of a node that was left out.
    assert failing(partial) == []
