"""The public modules on the light lab. playbooks/modules.yml runs them under Ansible, in test_installed.py."""

import time
from dataclasses import asdict

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.module_utils._apply import apply
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import ApiwireError
from ansible_collections.apiwire.k8s.plugins.module_utils._layout import Layout
from ansible_collections.apiwire.k8s.plugins.module_utils._observe import observe
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.rounds import CONTROLLER, carry_out
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.settings import read_node_settings
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine import controller
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine.start import start_module
from ansible_collections.apiwire.k8s.plugins.plugin_utils._jobs import edit_modules, info_modules
from direct import job
from lab import faults
from lab.base import CLUSTER_INFO, KUBE_PROXY, KUBEADM_CONFIG
from lab.system import LabError
from support import contents, shared

KUBELET = "/etc/kubernetes/kubelet.conf"


def call(lab, node, module, *arguments, check=False, **options):
    """The module's logic and the node's code, with only Ansible left out."""
    context = start_module(module.__name__, node, options, check)
    hosts = {name: own for group in lab.inventory()["all"]["children"].values() for name, own in _hosts(group)}
    own = read_node_settings(hosts.get(node, {"apiwire_root": str(lab.path(node))}))

    def answer(place, request, writes):
        if place == CONTROLLER:
            there = controller.Controller(context.settings, str(lab.path("cp1", "/operator-state")))
            reply = controller.answer(there, request, writes)
        else:
            reply = (apply if writes else observe)(Layout(asdict(own)), request)
        return {**reply, "at": time.time(), "not_running": own.not_running}

    return {"changed": False, **carry_out(module(context, *arguments), answer)}


def _hosts(group):
    return group.get("hosts", {}).items()


def connect(lab, node):
    return lab.run(node, lab.programs / "kubectl", f"--kubeconfig={lab.path(node, KUBELET)}", "get", "--raw=/api")


def test_node_wiring_info_shows_each_clients_server_and_no_secret(light):
    dead = f"https://{light.lb_host}:{light.reserve_port()}"
    light.replace_in_file("cp1", "/etc/kubernetes/admin.conf", f"https://{light.endpoint}", dead)
    scheduler = light.path("cp1", "/etc/kubernetes/scheduler.conf")
    key = yaml.safe_load(scheduler.read_text())["users"][0]["user"]["client-key-data"]
    light.path("cp1", "/etc/kubernetes/controller-manager.conf").write_text("clusters: [")

    found = call(light, "cp1", info_modules.node_wiring_info)
    admin = found["kubeconfigs"]["admin"]
    assert (found["role"], admin["server"], admin["status"]) == ("control_plane", dead, "refused")
    assert found["kubeconfigs"]["scheduler"]["status"] == "ok"
    assert found["kubeconfigs"]["kubelet"]["certificate"]["subject"] == "system:node:cp1"
    assert found["api_server"]["address"] == light.api_server("cp1")
    assert light.lb_host in found["api_server"]["certificate"]["sans"]
    assert list(found["unreadable"]) == [str(scheduler.with_name("controller-manager.conf"))]
    assert key[100:140] not in str(found)

    worker = call(light, "w1", info_modules.node_wiring_info)
    assert (worker["role"], worker["api_server"], list(worker["kubeconfigs"])) == ("worker", None, ["kubelet"])
    assert call(light, "no-node", info_modules.node_wiring_info)["role"] is None


def test_cluster_wiring_info_reads_through_a_node_or_a_kubeconfig(light):
    wrong = faults.kube_proxy_on_first_node(light)
    light.kubectl("delete", "configmap", "-n", *CLUSTER_INFO[:2])
    admin = str(light.path("cp1", "/etc/kubernetes/admin.conf"))
    outside = call(light, "w1", info_modules.cluster_wiring_info, kubeconfig=admin)
    light.close_port(light.lb_port)
    inside = call(light, "cp2", info_modules.cluster_wiring_info)

    assert outside.pop("api")["server"] == f"https://{light.endpoint}"
    assert inside.pop("api")["server"] == f"https://{light.api_server('cp2')}"
    assert inside == outside
    assert (inside["control_plane_endpoint"], inside["kube_proxy_server"]) == (light.endpoint, wrong)
    assert inside["cluster_info_server"] is None
    assert inside["nodes"]["w2"] == {"role": "worker", "addresses": [light.address("w2"), "w2"]}
    with pytest.raises(ApiwireError, match=r"no admin\.conf"):
        call(light, "w1", info_modules.cluster_wiring_info)
    # What may not be read is not taken for absent.
    scheduler = str(light.path("cp1", "/etc/kubernetes/scheduler.conf"))
    with pytest.raises(ApiwireError, match="HTTP 403"):
        call(light, "w1", info_modules.cluster_wiring_info, kubeconfig=scheduler)


def test_endpoint_probe_tells_the_faults_apart(light):
    def probe(address, ca_path=None, name=None):
        found = call(light, "w1", info_modules.endpoint_probe, address, ca_path, name)
        assert found.get("failed", False) == (found["status"] != "ok")
        return found

    other_ca = str(light.path("cp1", "/etc/kubernetes/pki/front-proxy-ca.crt"))
    unnamed, closed = f"{light.other_lb_host}:{light.lb_port}", f"{light.lb_host}:{light.reserve_port()}"
    assert len(probe(light.endpoint)["certificates"]) == len(light.control_plane)
    assert probe(unnamed)["status"] == "wrong-name"
    assert probe(unnamed, name="kubernetes")["status"] == "ok"
    assert probe(light.endpoint, other_ca)["status"] == "other-ca"
    assert probe(closed)["msg"] == f"Nothing listens on {closed}."
    with pytest.raises(ApiwireError, match="give ca_path"):
        call(light, "no-node", info_modules.endpoint_probe, light.endpoint, None, None)


def test_kubeconfig_server_changes_the_value_alone(light):
    path, right = light.path("w1", KUBELET), f"https://{light.endpoint}"
    path.write_text("# Kept.\n" + path.read_text())
    path.chmod(0o640)
    healthy, dead = contents(light), f"https://{light.lb_host}:{light.reserve_port()}"
    light.replace_in_file("w1", KUBELET, right, dead)
    broken = contents(light)
    with pytest.raises(LabError, match="refused"):
        connect(light, "w1")

    planned = call(light, "w1", edit_modules.kubeconfig_server, str(path), light.endpoint, None, check=True)
    assert (planned["changed"], contents(light)) == (True, broken)
    assert [(one["before"], one["after"]) for one in planned["diff"]] == [(f"{dead}\n", f"{right}\n")]
    done = call(light, "w1", edit_modules.kubeconfig_server, str(path), light.endpoint, None)
    assert done == {**planned, "run_id": done["run_id"]}
    assert contents(light) == healthy
    assert "APIVersions" in connect(light, "w1")
    again = call(light, "w1", edit_modules.kubeconfig_server, str(path), right, None)
    assert again == {"changed": False, "previous": right}


def test_kubeconfig_server_takes_a_context(light):
    path = light.path("w1", "/several.conf")
    config = yaml.safe_load(light.path("w1", KUBELET).read_text())
    cluster, context = config["clusters"][0]["cluster"], config["contexts"][0]["context"]
    del cluster["certificate-authority-data"]
    cluster["certificate-authority"] = "etc/kubernetes/pki/ca.crt"
    config["clusters"].append({"name": "direct", "cluster": dict(cluster)})
    config["contexts"].append({"name": "direct", "context": {**context, "cluster": "direct"}})
    path.write_text(yaml.safe_dump(config))

    call(light, "w1", edit_modules.kubeconfig_server, str(path), light.api_server("cp2"), "direct", context="direct")
    servers = [entry["cluster"]["server"] for entry in yaml.safe_load(path.read_text())["clusters"]]
    assert servers == [f"https://{light.endpoint}", f"https://{light.api_server('cp2')}"]


def test_the_writers_refuse_what_does_not_verify_unless_forced(light):
    before, path = contents(light), str(light.path("w1", KUBELET))
    closed, unnamed = f"{light.lb_host}:{light.reserve_port()}", f"{light.other_lb_host}:{light.lb_port}"
    for address, cause in ((closed, "Nothing listens"), (unnamed, "is not valid for")):
        with pytest.raises(ApiwireError, match=cause):
            call(light, "w1", edit_modules.kubeconfig_server, path, address, None, check=True)
        with pytest.raises(ApiwireError, match=cause):
            call(light, "cp1", edit_modules.configmap_server, "kube-proxy", address)
    with pytest.raises(ApiwireError, match="leads elsewhere on each"):
        call(light, "cp1", edit_modules.configmap_server, "kube-proxy", f"127.0.0.1:{light.bind_port}")
    for file, address, cause in (
        (path, "http://lb.example.test", "must use https"),
        ("kubelet.conf", light.endpoint, "absolute path"),
        (f"{path}.absent", light.endpoint, "No such file"),
    ):
        with pytest.raises(ApiwireError, match=cause):
            call(light, "w1", edit_modules.kubeconfig_server, file, address, None, force=True)
    assert contents(light) == before

    forced = [
        call(light, "w1", edit_modules.kubeconfig_server, path, closed, None, force=True),
        call(light, "cp1", edit_modules.configmap_server, "kube-proxy", closed, force=True),
    ]
    assert closed in shared(light, KUBE_PROXY)
    assert closed in light.path("w1", KUBELET).read_text()
    for result in forced:
        undone = job(light, "rollback", {"apiwire_run_id": result["run_id"]})
        assert undone.rc == 0, undone.output
    assert contents(light) == before


def test_configmap_server_repairs_each_configmap(light):
    healthy = {place: shared(light, place) for place in (KUBE_PROXY, CLUSTER_INFO, KUBEADM_CONFIG)}
    wrong = faults.endpoint_without_port(light)
    operator = {"kubeconfig": str(light.path("cp1", "/operator.conf"))}
    admin = light.path("cp1", "/etc/kubernetes/admin.conf").read_text()
    light.path("cp1", "/operator.conf").write_text(admin.replace(wrong, f"https://{light.endpoint}"))

    for place, options in ((KUBE_PROXY, operator), (CLUSTER_INFO, {}), (KUBEADM_CONFIG, {})):
        arguments, broken = (
            (light, "cp1", edit_modules.configmap_server, place[1], light.endpoint),
            shared(light, place),
        )
        assert call(*arguments, check=True, **options)["changed"]
        assert shared(light, place) == broken
        done = call(*arguments, **options)
        assert (done["changed"], done["previous"]) == (True, light.lb_host if place is KUBEADM_CONFIG else wrong)
        assert shared(light, place) == healthy[place]
        assert not call(*arguments, **options)["changed"]

    light.kubectl("delete", "configmap", "-n", *KUBE_PROXY[:2])
    with pytest.raises(ApiwireError, match="kube-proxy does not exist"):
        call(light, "cp1", edit_modules.configmap_server, "kube-proxy", light.endpoint)


def test_a_writer_refuses_while_a_repair_holds_the_lock(light):
    faults.kube_proxy_on_first_node(light)
    attempts = []

    def meanwhile(title):
        if title.startswith("Check that"):
            attempts.append(call(light, "cp1", edit_modules.configmap_server, "cluster-info", light.api_server("cp1")))

    assert job(light, "repair", before_round=meanwhile).rc == 0
    assert attempts[0]["failed"]
    assert "holds the lock" in attempts[0]["msg"]
    assert light.endpoint in shared(light, CLUSTER_INFO)
