"""Where nodes keep their files, what state those are in, and the shape of the cluster."""

import os
import shutil
import subprocess
import sys
from subprocess import PIPE

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._layout import Layout
from direct import job
from lab.bystanders import point_at, server
from lab.system import write
from support import contents, failing

MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
KUBELET = "/etc/kubernetes/kubelet.conf"


def test_a_healthy_node_is_visited_once(light):
    rounds = []
    run = job(light, "verify", {"apiwire_endpoint": light.endpoint}, before_round=rounds.append)
    assert (run.findings(), len(rounds)) == ([], 1)


def test_a_bare_list_of_hosts_is_enough_and_shows_a_wrong_clock(light, tmp_path):
    """The variables only say where the lab's nodes are. w1's Python has a clock that is ten minutes ahead."""
    if not shutil.which("faketime"):
        pytest.skip("faketime is not installed")
    for node, offset in {"cp1": "+0", "cp2": "+0", "w1": "+10m", "w2": "-20"}.items():
        command = f'DONT_FAKE_MONOTONIC=1 exec faketime -f {offset} {sys.executable} "$@"'
        write(tmp_path / node, f"#!/bin/sh\n{command}\n", 0o755)
    where = {
        **light.inventory()["all"]["vars"],
        "ansible_python_interpreter": f"{tmp_path}/{{{{ inventory_hostname }}}}",
        "apiwire_root": str(light.path("{{ inventory_hostname }}")),
        "apiwire_not_running": ["kubelet", "kube-proxy", "controller-manager", "scheduler"],
    }
    run = light.playbook("verify", where, inventory="w1,cp1,w2,cp2,")
    assert [(one["rule"], one["hosts"], one["found"]) for one in run.findings()] == [
        ("clock-skew", ["w1"], "about 10 min ahead")
    ], run.output
    assert run.report["endpoint"]["address"] == light.endpoint
    assert {path["host"] for path in run.report["paths"] if path["client"] == "scheduler"} == {"cp1", "cp2"}


def test_kubesprays_layout_a_custom_directory_and_an_issuer_that_names_the_endpoint(light):
    issuer = f"https://{light.endpoint}"
    shutil.copytree(light.path("cp2", "/etc/kubernetes/pki"), light.path("cp2", "/etc/kubernetes/ssl"))
    light.replace_in_file("cp2", MANIFEST, "/etc/kubernetes/pki", "/etc/kubernetes/ssl")
    following = "--service-account-key-file="
    light.replace_in_file("cp2", MANIFEST, following, f"--service-account-issuer={issuer}\n    - {following}")
    shutil.rmtree(light.path("cp2", "/etc/kubernetes/pki"))
    light.restart_api_server("cp2")
    light.path("w1", "/etc/kubernetes").rename(light.path("w1", "/k8s"))
    assert failing(job(light, "verify")) == [("not-a-node", "w1")]

    inventory = light.inventory()
    inventory["all"]["children"]["kube_node"]["hosts"]["w1"]["apiwire_kubernetes_dir"] = str(light.path("w1", "/k8s"))
    manifest, new = light.path("cp2", MANIFEST).read_text(), f"{light.other_lb_host}:{light.open_port()}"
    run = job(light, "migrate", {"apiwire_endpoint": new}, inventory=inventory)
    assert run.rc == 0, run.output
    assert new in light.path("w1", "/k8s/kubelet.conf").read_text()
    assert str(light.path("cp2", "/etc/kubernetes/ssl/apiserver.crt")) in [
        one["subject"] for one in run.report["changes"]
    ]
    assert [(one["rule"], one["subject"]) for one in run.findings()] == [("token-issuer", issuer)]
    assert light.path("cp2", MANIFEST).read_text() == manifest
    # A flag that is given twice counts twice in the running process too.
    light.replace_in_file("cp2", MANIFEST, f"    - --service-account-issuer={issuer}\n", "")
    assert job(light, "verify", inventory=inventory).findings("token-issuer")
    light.path("cp2", MANIFEST).write_text(manifest)

    before = contents(light)
    run = job(light, "repair", {"apiwire_retire_sans": light.lb_host}, inventory=inventory)
    assert (run.rc, contents(light)) == (2, before)
    assert "service-account-issuer" in run.output


def test_other_distributions_do_not_pass_and_are_not_probed(light):
    marks = [
        "/var/lib/rancher/k3s/agent/x",
        "/var/lib/rancher/rke2/agent/x",
        "/var/lib/k0s/x",
        "/system/state/config.yaml",
    ]
    inventory, dialled = light.inventory(), []
    hosts = inventory["all"]["children"] = {"kube_control_plane": {"hosts": {}}}
    with server(f"127.0.0.19:{light.reserve_port()}", dialled.append) as address:
        admin = light.path("cp1", "/etc/kubernetes/admin.conf").read_text().replace(light.endpoint, address)
        for name, mark in zip(["k3s", "RKE2", "k0s", "Talos"], marks, strict=True):
            write(light.path(name, mark), "")
            write(light.path(name, "/etc/kubernetes/admin.conf"), admin)
            hosts["kube_control_plane"]["hosts"][name] = {"apiwire_root": str(light.path(name))}
        run = job(light, "verify", {"apiwire_endpoint": address}, inventory=inventory)
    assert (run.rc, dialled) == (2, [])
    found = run.findings("unknown-layout", "unknown")
    assert [one["hosts"][0] in one["cause"] for one in found] == [True] * 4


@pytest.mark.parametrize(
    ("files", "command", "expected"),
    [
        (["/etc/rancher/rke2/config.yaml"], "", "RKE2"),
        (["/etc/rancher/k3s/config.yaml.d/data.yaml"], "", "k3s"),
        (["/etc/systemd/system/k3s-agent.service"], "", "k3s"),
        (["/etc/systemd/system/k0sworker.service"], "", "k0s"),
        ([KUBELET], "rke2 server --data-dir ROOT/data", "RKE2"),
        ([], "k3s agent --data-dir ROOT/data", "k3s"),
        ([], "k0s worker --data-dir=ROOT/data", "k0s"),
        ([], "kubelet --kubeconfig=ROOT/data/agent/kubelet.kubeconfig", "RKE2"),
        (["/data/kubelet.conf"], "kubelet --kubeconfig=ROOT/data/kubelet.conf --config=/run/k0s/kubelet.yaml", "k0s"),
        ([KUBELET, "/etc/rancher/rke2/config.yaml"], "", None),
        ([KUBELET], "k3s kubectl logs agent --kubeconfig=ROOT/config", None),
        (["/etc/rancher/agent/config.yaml"], "", None),
    ],
)
def test_a_distribution_is_known_wherever_it_keeps_its_data(tmp_path, files, command, expected):
    for path in files:
        write(tmp_path / path[1:], "")
    # A shell under the program's name and with its arguments, which says when it has started.
    name, *arguments = (command or "none").replace("ROOT", str(tmp_path)).split()
    (tmp_path / name).symlink_to("/bin/sh")
    with subprocess.Popen([tmp_path / name, "-c", "echo; read _", *arguments], stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        assert Layout({"root": str(tmp_path)}).other_layout == expected


def test_damaged_files_are_named_and_the_other_nodes_are_reported(light):
    damage = {
        ("w1", "kubelet.conf"): lambda path: path.write_bytes(path.read_bytes()[:120]),
        ("cp1", "scheduler.conf"): lambda path: path.write_bytes(b""),
        ("cp1", "manifests/kube-scheduler.yaml"): lambda path: path.write_bytes(bytes(range(256))),
        ("cp2", "manifests/kube-scheduler.yaml"): lambda path: path.write_bytes(path.read_bytes()[:120]),
        ("cp2", "scheduler.conf"): lambda path: (path.unlink(), path.symlink_to("nowhere")),
        ("cp2", "admin.conf"): lambda path: (path.unlink(), os.mkfifo(path)),
    }
    paths = {light.path(node, f"/etc/kubernetes/{name}"): spoil for (node, name), spoil in damage.items()}
    for path, spoil in paths.items():
        spoil(path)
    point_at(light, light.api_server("cp1"), ["w2"])
    try:
        run = job(light, "verify")
    finally:
        light.path("cp2", "/etc/kubernetes/admin.conf").unlink()
    found = run.findings("file-unreadable", "unknown")
    assert {one["subject"] for one in found if one["subject"] in one["cause"]} == set(map(str, paths))
    assert [one for one in failing(run) if one[0] != "file-unreadable"] == [("kubeconfig-server", "w2")]


def test_one_node_as_the_endpoint_of_several_is_a_warning(light):
    point_at(light, light.api_server("cp1"))
    run = job(light, "repair")
    (finding,) = run.findings()
    assert (finding["rule"], finding["severity"], finding["found"]) == ("single-point-of-failure", "warning", "cp1")
    assert (sorted(finding["hosts"]), run.rc, run.changed) == (["cp2", "w1", "w2"], 0, 0)
