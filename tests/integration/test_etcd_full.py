"""etcd's faults on whole clusters: stacked, on a host of its own, and as kubespray's service."""

import json
import os
import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pki
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from direct import job
from lab.collection import CHECKOUT
from lab.etcd import can_add_a_member
from lab.full.kubeadm import ETCD_SETTINGS
from lab.full.layout import PROGRAMS
from lab.full.shaped import ShapedLab
from lab.full.spray import KubesprayLab
from lab.system import LabError, run, wait_for, write
from support import failing

pytestmark = pytest.mark.long

STACKED, SERVICE = f"{pki.PKI}/etcd", "/etc/ssl/etcd/ssl"
MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"


def etcdctl(lab, *arguments):
    tls = [f"--cacert={STACKED}/ca.crt", f"--cert={STACKED}/server.crt", f"--key={STACKED}/server.key"]
    return lab.run("cp1", f"{PROGRAMS}/etcdctl", "--endpoints=https://127.0.0.1:2379", *tls, *arguments)


def members(lab):
    """The id and the peer URL, by name."""
    rows = (line.split(", ") for line in etcdctl(lab, "member", "list").splitlines())
    return {row[2]: (row[0], row[3]) for row in rows}


def peer_url(lab, host):
    return f"https://{lab.address(host)}:2380"


def takes_a_member(lab):
    return can_add_a_member(partial(etcdctl, lab), peer_url(lab, "w3"))


def is_ready(lab, node):
    try:
        return lab.run(node, "curl", "-fsSk", "-m", 10, f"https://127.0.0.1:{lab.bind_port}/readyz") == "ok"
    except LabError:
        return False


def restart(lab, node, program):
    (old,) = lab.pids(node, program)
    os.kill(old, signal.SIGKILL)
    wait_for(f"a new {program}", lambda: set(lab.pids(node, program)) - {old}, 120)


def follow(lab, finding, host=None):
    for step in filter(lambda step: step["command"], finding["steps"]):
        lab.run(host or re.match(r"On (\w+),", step["text"])[1], "sh", "-ec", step["command"])


def causes(run):
    """The rules of the failing findings that follow from no other."""
    return [cause["rule"] for cause in run.report["causes"] if cause["severity"] != "warning"]


def check_clean(lab, **options):
    run = job(lab, "verify", **options)
    assert (run.rc, run.findings()) == (0, []), run.output
    coverage = {entry["kind"]: entry["status"] for entry in run.report["coverage"]}
    assert (coverage["etcd"], coverage["etcd-peers"]) == ("checked", "checked"), run.report["coverage"]


def make_stale(lab, host):
    member, nowhere = members(lab)[host][0], peer_url(lab, "lb")
    etcdctl(lab, "member", "update", member, f"--peer-urls={nowhere}")


def test_the_manual_and_the_steps_correct_the_member_list(full, tmp_path):
    right = members(full)
    full.kubectl("create", "configmap", "written", "--from-literal=when=beforehand")
    make_stale(full, "cp2")
    # The old connections would go on working. A member that has moved has none.
    restart(full, "cp2", "etcd")
    wait_for("the API server", lambda: is_ready(full, "cp2"), 120)
    # Either may have exited while its API server had no etcd.
    wait_for(
        "the leaders", lambda: full.pids("cp2", "kube-controller-manager") and full.pids("cp2", "kube-scheduler"), 120
    )
    found = job(full, "verify")
    assert not takes_a_member(full)
    assert failing(found) == [("etcd-peer-url", "cp2")], found.output
    # Kubernetes' image of etcd has this program, and the lab's does not.
    for node in full.control_plane:
        (pid,) = full.pids(node, "etcd")
        shutil.copy(full.programs / "etcdctl", f"/proc/{pid}/root/usr/local/bin")
    follow(full, found.findings("etcd-peer-url")[0])
    assert members(full) == right
    wait_for("etcd to take a member", lambda: takes_a_member(full))

    make_stale(full, "cp2")
    full.open_port(full.lb_port, ["cp1", "cp2"])
    full.power_off("cp3")
    inventory, gone = full.inventory(), full.address("cp3")
    del inventory["all"]["children"]["kube_control_plane"]["hosts"]["cp3"]
    inventory["all"]["vars"].update(full.patience)
    write(tmp_path / "inventory.yml", json.dumps(inventory))
    wait_for("the Service to drop cp3", lambda: gone not in full.kubectl("get", "endpointslice", "kubernetes"), 120, 2)
    assert not takes_a_member(full)
    away = job(full, "repair", {"apiwire_also_repair": "etcd-member-dead"}, inventory=inventory, check=True)
    assert not away.findings("etcd-member-dead") and not away.report["changes"], away.output

    admin = full.path("cp1", "/etc/kubernetes/admin.conf").read_text()
    write(tmp_path / "admin.conf", admin.replace(full.endpoint, full.api_server("cp1")), 0o600)
    environment = {**full.ansible_environment(), "KUBECONFIG": str(tmp_path / "admin.conf")}
    environment["KUBECACHEDIR"] = str(tmp_path / "cache")
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    commands = re.findall(r"^ {7}(\S.*)", (CHECKOUT / "docs/etcd.md").read_text(), re.M)
    counts = []
    for command in commands:
        run("env", "-C", tmp_path, "sh", "-ec", command, env=environment, via=full.on_controller())
        counts.append(len(members(full)))
    assert counts == [3, 3, 2, 2]
    assert members(full) == {name: right[name] for name in ("cp1", "cp2")}
    assert full.configmap("default", "written")["data"] == {"when": "beforehand"}
    wait_for("etcd to take a member", lambda: takes_a_member(full))


def add_learner(lab, host):
    """A service with kubespray's files. The CA's key is then on this host alone."""
    address, file = lab.address(host), f"{SERVICE}/member-{host}"
    for source, target in (("ca.crt", "ca.pem"), ("ca.key", "ca-key.pem")):
        write(lab.path(host, f"{SERVICE}/{target}"), lab.path("cp1", f"{STACKED}/{source}").read_text(), 0o600)
    for node in lab.control_plane:
        lab.path(node, f"{STACKED}/ca.key").unlink()
    extensions = ["basicConstraints=CA:FALSE", f"subjectAltName=IP:{address}"]
    signed = [f"-CA={SERVICE}/ca.pem", f"-CAkey={SERVICE}/ca-key.pem", *(f"-addext={text}" for text in extensions)]
    files = [f"-out={file}.pem", f"-keyout={file}-key.pem"]
    lab.run(host, "openssl", "req", "-x509", "-noenc", "-days=365", f"-subj=/CN={host}", *files, *signed)
    settings = {
        **ETCD_SETTINGS,
        "data-dir": "/var/lib/etcd",
        **dict.fromkeys(("advertise-client-urls", "listen-client-urls"), f"https://{address}:2379"),
        "listen-peer-urls": peer_url(lab, host),
    }
    for side in ("", "peer-"):
        settings[f"{side}cert-file"], settings[f"{side}key-file"] = f"{file}.pem", f"{file}-key.pem"
        settings[f"{side}trusted-ca-file"], settings[f"{side}client-cert-auth"] = f"{SERVICE}/ca.pem", "true"
    add = ["member", "add", host, "--learner", f"--peer-urls={peer_url(lab, host)}"]
    lines = re.findall(r"^ETCD_.*", wait_for("the learner to be added", lambda: etcdctl(lab, *add)), re.M)
    lines += [f"ETCD_{name.upper().replace('-', '_')}={value}" for name, value in settings.items()]
    write(lab.path(host, "/etc/etcd.env"), "\n".join(lines) + "\n")
    write(lab.path(host, "/etc/lab/etcd.sh"), f"set -a; . /etc/etcd.env; exec {PROGRAMS}/etcd\n")
    lab.start_service(host, "etcd", "/bin/sh /etc/lab/etcd.sh")
    wait_for("the learner to start", lambda: host in members(lab) and is_accepted(lab, host))
    inventory = lab.inventory()
    inventory["all"]["children"]["etcd"] = {"hosts": {host: {"ansible_host": address}}}
    return inventory


def is_accepted(lab, host, port=2379, client="cp1"):
    """By a new connection from a stacked member."""
    tls = ["--cacert", f"{STACKED}/ca.crt", "--cert", f"{STACKED}/peer.crt", "--key", f"{STACKED}/peer.key"]
    try:
        return bool(
            lab.run(client, "curl", "-fsS", "--no-alpn", "-m10", *tls, f"https://{lab.address(host)}:{port}/version")
        )
    except LabError:
        return False


def spoil(lab, host, path, **changes):
    """Issue a certificate again with the CA in kubespray's directory on whichever host has its key."""
    holder = next(name for name in ("w3", "cp1") if lab.path(name, f"{SERVICE}/ca-key.pem").exists())
    key = load_pem_private_key(lab.path(holder, f"{SERVICE}/ca-key.pem").read_bytes(), None)
    file = pki.locate(lab, host, path)
    pki.write(file, pki.sign(pki.read(file), (pki.read(lab.path(holder, f"{SERVICE}/ca.pem")), key), **changes))


def test_a_learner_is_left_alone_and_broken_paths_are_repaired(full):
    inventory = add_learner(full, "w3")
    check_clean(full, inventory=inventory)

    refuse = "-p tcp --dport 2380 ! -i lo -m conntrack --ctstate NEW -j REJECT"
    full.run("cp3", "iptables", "-I", "INPUT", *refuse.split())
    assert not is_accepted(full, "cp3", 2380)
    found = job(full, "verify", inventory=inventory)
    assert failing(found) == [("etcd-peer-unreachable", "cp1", "cp2", "w3")], found.output
    assert "-j REJECT" in found.findings()[0]["cause"]
    follow(full, found.findings()[0])
    assert is_accepted(full, "cp3", 2380)

    etcds = {host: full.pids(host, "etcd") for host in (*full.control_plane, "w3")}
    spoil(full, "w3", f"{SERVICE}/member-w3.pem", days=(-366, -1))
    spoil(full, "cp3", f"{STACKED}/peer.crt", without=[full.address("cp3")])
    manifest = full.path("cp2", MANIFEST).read_text()
    full.replace_in_file("cp2", MANIFEST, "https://127.0.0.1:2379", f"https://{full.address('lb')}:2379")
    restart(full, "cp2", "kube-apiserver")
    assert not (is_accepted(full, "w3") or is_accepted(full, "cp3", 2380) or is_ready(full, "cp2"))
    found = job(full, "verify", inventory=inventory)
    errors = {finding["rule"] for finding in found.findings(severity="error")} - {"api-server-down"}
    assert errors == {"certificate-expired", "etcd-peer-unreachable", "etcd-servers"}, found.output

    repaired = job(full, "repair", inventory=inventory)
    assert is_accepted(full, "w3") and is_accepted(full, "cp3", 2380) and is_ready(full, "cp2"), repaired.output
    assert repaired.rc == 0, repaired.output
    assert full.path("cp2", MANIFEST).read_text() == manifest
    assert {host: full.pids(host, "etcd") for host in etcds} == etcds


def expire_the_service(lab):
    check_clean(lab)
    path = f"{SERVICE}/member-cp1.pem"
    spoil(lab, "cp1", path, days=(-366, -1))
    assert is_ready(lab, "cp2"), "its old connections hide the fault"
    found = job(lab, "verify")
    assert (failing(found), found.findings()[0]["subject"]) == ([("certificate-expired", "cp1")], path), found.output


@pytest.mark.lab_shape("shaped")
def test_a_service_s_expired_certificate_is_renewed(full_lab):
    lab = full_lab(cp=2, workers=1, spare=0, kind=ShapedLab)
    tls = ["--cacert", f"{SERVICE}/ca.pem", "--cert", f"{SERVICE}/node-cp2.pem", "--key", f"{SERVICE}/node-cp2-key.pem"]
    connect = partial(lab.run, "cp2", "curl", "-fsS", "--no-alpn", *tls, f"https://{lab.address('cp1')}:2379/health")
    etcd = lab.pids("cp1", "etcd")
    expire_the_service(lab)
    with pytest.raises(LabError, match="certificate has expired"):
        connect()

    repaired = job(lab, "repair")
    assert repaired.rc == 0, repaired.output
    assert json.loads(connect())["health"] == "true"
    assert lab.pids("cp1", "etcd") == etcd


@pytest.mark.lab_shape("kubespray")
@pytest.mark.skipif(not os.environ.get("APIWIRE_LAB_KUBESPRAY"), reason="set APIWIRE_LAB_KUBESPRAY")
def test_the_service_that_kubespray_built_is_renewed_and_started(full_lab):
    lab = full_lab(cp=2, workers=1, spare=0, kind=KubesprayLab)
    etcd = lab.pids("cp1", "etcd")
    expire_the_service(lab)
    restart(lab, "cp2", "kube-apiserver")
    assert not is_ready(lab, "cp2")
    repaired = job(lab, "repair")
    assert repaired.rc == 0 and is_ready(lab, "cp2"), repaired.output
    assert lab.pids("cp1", "etcd") == etcd

    lab.run("cp1", "systemctl", "stop", "etcd")
    wait_for("the API server to notice", lambda: not is_ready(lab, "cp2"))
    found = job(lab, "repair", {"apiwire_timeout": 5})
    assert lab.pids("cp1", "etcd") == []
    (stopped,) = (finding for finding in found.findings("process-not-running") if finding["subject"] == "etcd")
    follow(lab, stopped, "cp1")
    wait_for("the API server", lambda: is_ready(lab, "cp2"), 180)

    lab.run("cp1", "systemctl", "stop", "etcd")
    repaired = job(lab, "repair", {"apiwire_also_repair": "process-not-running"})
    assert not repaired.report["error"] and is_ready(lab, "cp1") and is_ready(lab, "cp2"), repaired.output
    assert causes(found) == ["process-not-running"], found.output
