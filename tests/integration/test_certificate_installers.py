"""Renewal follows the cluster's own period, kubespray's layout for etcd, and the static pods that mount a file."""

import time
from datetime import datetime, timezone

import pki
import pytest
import yaml
from direct import job
from lab.base import KUBEADM_CONFIG
from lab.system import LabError, write
from pki import KUBELET, PKI, SERVING

ADMIN, SCHEDULER = "/etc/kubernetes/admin.conf", "/etc/kubernetes/scheduler.conf"
MANIFESTS, ETCD = "/etc/kubernetes/manifests", "/etc/ssl/etcd/ssl"


def days_left(path):
    return round((pki.ends(pki.read(path)) - datetime.now(timezone.utc)).total_seconds() / 86400)


@pytest.mark.parametrize(("period", "days", "for_kubelet"), [("720h0m0s", 30, 30), ("43800h", 1825, 365)])
def test_a_renewal_lasts_for_the_clusters_own_period(light, period, days, for_kubelet):
    light.replace_in_configmap(
        *KUBEADM_CONFIG, "certificateValidityPeriod: 8760h0m0s", f"certificateValidityPeriod: {period}"
    )
    pki.expire(light, "cp2", SCHEDULER)
    pki.expire(light, "w1", KUBELET)
    run = job(light, "repair")
    assert (run.rc, run.findings()) == (0, []), run.output
    assert (days_left(light.path("cp2", SCHEDULER)), days_left(light.path("w1", KUBELET))) == (days, for_kubelet)


def test_without_the_api_the_period_is_that_which_kubeadm_gave_the_old_certificate(light):
    config = yaml.safe_load(light.configmap(*KUBEADM_CONFIG[:2])["data"][KUBEADM_CONFIG[2]])
    config.update(certificateValidityPeriod="2160h", certificatesDir=str(light.path("cp1", PKI)))
    write(light.path("cp1", "/renew.yaml"), yaml.safe_dump(config))
    light.run("cp1", "kubeadm", "certs", "renew", "front-proxy-client", "--config=renew.yaml")
    path = light.path("cp1", f"{PKI}/front-proxy-client.crt")
    issued = pki.read(path)
    ago = [(moment.timestamp() - time.time()) / 86400 - 100 for moment in (pki.begins(issued), pki.ends(issued))]
    pki.reissue(light, "cp1", f"{PKI}/front-proxy-client.crt", days=ago)
    for node in light.control_plane:
        pki.expire(light, node, ADMIN)
        light.path(node, "/etc/kubernetes/super-admin.conf").unlink(missing_ok=True)
    run = job(light, "repair")
    assert run.rc == 0, run.output
    assert (days_left(path), days_left(light.path("cp1", ADMIN))) == (90, 365)


def give_kubesprays_etcd_files(lab):
    """cp1 is etcd's only host. Every API server names cp1's certificate, which on cp2 is a link to its own."""
    for node in lab.control_plane:
        moves = {"etcd/ca.crt": "ca.pem", "apiserver-etcd-client.crt": f"node-{node}.pem"}
        moves["apiserver-etcd-client.key"] = f"node-{node}-key.pem"
        for old, new in moves.items():
            write(lab.path(node, f"{ETCD}/{new}"), lab.path(node, f"{PKI}/{old}").read_text(), 0o640)
            lab.replace_in_file(
                node, f"{MANIFESTS}/kube-apiserver.yaml", f"{PKI}/{old}", f"{ETCD}/{new.replace(node, 'cp1')}"
            )
        lab.path(node, "/etc/kubernetes/ssl").symlink_to("pki")
        lab.replace_in_file(node, f"{MANIFESTS}/kube-apiserver.yaml", SERVING, "/etc/kubernetes/ssl/apiserver.crt")
    for suffix in (".pem", "-key.pem"):
        lab.path("cp2", f"{ETCD}/node-cp1{suffix}").symlink_to(lab.path("cp2", f"{ETCD}/node-cp2{suffix}"))
    for node in lab.control_plane:
        lab.restart_api_server(node)


@pytest.mark.long
def test_kubesprays_client_certificate_for_etcd_is_renewed_through_its_link(light):
    give_kubesprays_etcd_files(light)
    key, authority = light.path("cp1", f"{PKI}/etcd/ca.key").read_text(), pki.authority(light, "etcd/ca")
    own = {node: light.path(node, f"{ETCD}/node-{node}.pem") for node in light.control_plane}
    for node, path in own.items():
        pki.write(path, pki.sign(pki.read(path), authority, days=(-731, -1)))
        light.path(node, f"{PKI}/etcd/ca.key").unlink(missing_ok=True)
    command = yaml.safe_load(light.path("cp2", f"{MANIFESTS}/kube-apiserver.yaml").read_text())["spec"]["containers"]
    flags = dict(word.split("=", 1) for word in command[0]["command"][1:])
    files = [
        f"--{name}={flags[f'--etcd-{flag}file']}" for name, flag in (("cacert", "ca"), ("cert", "cert"), ("key", "key"))
    ]
    ask_etcd = ["etcdctl", f"--endpoints={flags['--etcd-servers']}", *files, "member", "list"]
    with pytest.raises(LabError):
        light.run("cp2", *ask_etcd)

    (advice,) = {finding["fix"] for finding in job(light, "verify").findings("certificate-expired")}
    assert "cluster.yml" in advice
    assert "kubeadm" not in advice

    write(light.path("cp1", f"{ETCD}/ca-key.pem"), key, 0o600)
    run = job(light, "repair")
    assert (run.report["error"], run.findings("certificate-expired")) == (None, []), run.output
    assert "started" in light.run("cp2", *ask_etcd)
    assert [days_left(path) for path in own.values()] == [730, 730]
    assert light.path("cp2", f"{ETCD}/node-cp1.pem").is_symlink()


def test_the_static_pods_that_mount_an_expired_file_are_the_ones_to_restart(light):
    light.path("cp2", "/link.conf").symlink_to(light.path("cp2", ADMIN))
    mounts = {
        "file": (ADMIN, ""),
        "directory": ("/etc/kubernetes/", ""),
        "sub-path": ("/etc", "kubernetes/admin.conf"),
        "link": ("/link.conf", ""),
        "other-file": (SCHEDULER, ""),
        "other-sub-path": ("/etc/kubernetes", "pki"),
        "like-name": ("/etc/kube", ""),
    }
    for name, (source, sub_path) in mounts.items():
        mount = {"name": "host", "mountPath": "/mounted", "subPath": sub_path}
        spec = {"containers": [{"name": "main", "image": "lab.test/none", "volumeMounts": [mount]}]}
        spec["volumes"] = [{"name": "host", "hostPath": {"path": str(light.path("cp2", source))}}]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        write(light.path("cp2", f"{MANIFESTS}/{name}.yaml"), yaml.safe_dump(pod))
    pki.expire(light, "cp2", ADMIN)
    inventory = light.inventory()
    cp2 = inventory["all"]["children"]["kube_control_plane"]["hosts"]["cp2"]
    cp2["apiwire_not_running"] = [name for name in cp2["apiwire_not_running"] if name != "kubelet"]
    run = job(light, "repair", check=True, inventory=inventory)
    restarted = {change["restarts"] for change in run.report["changes"]}
    assert restarted == {None, "kubelet", "file", "directory", "sub-path", "link"}, run.output
