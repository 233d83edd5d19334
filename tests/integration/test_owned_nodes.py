"""verify and repair on nodes that are laid out as kops and Pharos lay them out, around a real API server."""

import pytest
import yaml
from lab.network import Network
from lab.programs import find_programs
from lab.proxies import PASSWORD, tinyproxy
from lab.system import run, wait_for, write

NODES = ("cp1", "w1")
INSIDE = "api.internal.prod.example.test"
MANIFEST = {
    "apiVersion": "kops.k8s.io/v1alpha2",
    "kind": "Cluster",
    "metadata": {"name": "prod.example.test"},
    "spec": {"additionalSans": ["tunnel.example.test"]},
}
PHAROS = {
    "hosts": [
        {"address": "203.0.113.11", "private_address": "10.8.0.11", "role": "master"},
        {"address": "203.0.113.21", "private_address": "10.8.0.21", "role": "worker"},
    ]
}


class Site:
    """One control-plane node and one worker. kubeadm only issues the credentials."""

    def __init__(self, network, names):
        self.network, self.programs, self.issued = network, find_programs(), network.directory / "issued"
        kubeadm = [*network.enter("cp1"), self.programs / "kubeadm", "init", "phase"]
        common = [f"--cert-dir={self.issued}", "--apiserver-advertise-address=10.8.0.11", "--kubernetes-version=1.34.0"]
        run(*kubeadm, "certs", "all", *common, f"--apiserver-cert-extra-sans={','.join(names)}")
        run(*kubeadm, "kubeconfig", "all", *common, f"--kubeconfig-dir={self.issued}")

    def path(self, node, path):
        return self.network.directory / node / "root" / path.lstrip("/")

    def kubeconfig(self, file, issued, server, **settings):
        document = yaml.safe_load((self.issued / f"{issued}.conf").read_text())
        document["clusters"][0]["cluster"] |= {"server": server, **settings}
        write(file, yaml.safe_dump(document), 0o600)

    def serve(self, port, manifest, files):
        """`files` gives, for each flag, the issued file and where the installer keeps it."""
        flags = [f"--secure-port={port}", "--advertise-address=10.8.0.11", "--etcd-servers=http://127.0.0.1:2379"]
        flags += ["--service-cluster-ip-range=10.96.0.0/12", "--service-account-issuer=https://kubernetes.default"]
        flags += [f"--service-account-{flag}={self.issued}/sa.key" for flag in ("key-file", "signing-key-file")]
        for flag, (issued, place) in files.items():
            write(self.path("cp1", place), (self.issued / issued).read_text(), 0o600)
            flags.append(f"--{flag}={self.path('cp1', place)}")
        container = {"name": "kube-apiserver", "image": "kube-apiserver", "command": ["kube-apiserver"], "args": flags}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kube-apiserver"}}
        write(self.path("cp1", manifest), yaml.safe_dump(pod | {"spec": {"containers": [container]}}))
        self.network.start("cp1", self.programs / "etcd", f"--data-dir={self.network.directory / 'etcd'}")
        self.network.start("cp1", self.programs / "kube-apiserver", *flags)
        kubectl = [*self.network.enter("cp1"), self.programs / "kubectl", f"--server=https://10.8.0.11:{port}"]
        admin = f"--kubeconfig={self.issued}/super-admin.conf"
        wait_for("the API server", lambda: run(*kubectl, admin, "get", "--raw=/readyz"), 240, pause=1)

    def files(self):
        roots = (self.path(node, "/") for node in NODES)
        return {path: path.read_bytes() for root in roots for path in root.rglob("*") if path.is_file()}

    def play(self, name, variables):
        absent = {"apiwire_not_running": ["kubelet", "kube-proxy", "controller-manager", "scheduler"]}
        inventory = {"all": {"hosts": {node: self.network.host(node) | absent for node in NODES}}}
        return self.network.playbook(name, inventory, {"apiwire_timeout": 15, **variables}).wait()


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


def test_kops(network, tmp_path):
    site = Site(network, [INSIDE, "api.prod.example.test", "tunnel.example.test", "127.0.0.1"])
    programs = {"kubelet": "kubelet", "kube-proxy": "kubelet"}
    for program, issued in programs.items():
        site.kubeconfig(site.path("w1", f"/var/lib/{program}/kubeconfig"), issued, f"https://{INSIDE}")
    programs |= {
        "kube-controller-manager": "controller-manager",
        "kube-scheduler": "scheduler",
        "kubectl": "super-admin",
    }
    for program, issued in programs.items():
        site.kubeconfig(site.path("cp1", f"/var/lib/{program}/kubeconfig"), issued, "https://127.0.0.1")
    files = {
        "tls-cert-file": ("apiserver.crt", "/srv/kubernetes/kube-apiserver/server.crt"),
        "tls-private-key-file": ("apiserver.key", "/srv/kubernetes/kube-apiserver/server.key"),
        "client-ca-file": ("ca.crt", "/srv/kubernetes/ca.crt"),
    }
    site.serve(443, "/etc/kubernetes/manifests/kube-apiserver.manifest", files)
    for node in NODES:
        network.set_names(node, {INSIDE: "10.8.0.11"})

    network.set_names("controller", {"api.prod.example.test": "203.0.113.11"})
    healthy = site.play("verify", {"apiwire_kops_manifest": MANIFEST})
    assert (healthy.rc, healthy.findings(severity="error"), healthy.findings("installer-address")) == (0, [], []), (
        healthy.output
    )
    assert {"client": "kops", "status": "ok"}.items() <= next(
        p for p in healthy.report["paths"] if not p["host"]
    ).items()

    # Now the cluster is private: the derived name is still the placeholder, and only a proxy resolves the other.
    network.set_names("controller", {"api.prod.example.test": "203.0.113.123"})
    network.set_names("router", {"tunnel.example.test": "10.8.0.11"})
    site.kubeconfig(site.path("w1", "/var/lib/kube-proxy/kubeconfig"), "kubelet", "https://127.0.0.1")
    before = site.files()
    with tinyproxy(tmp_path, "203.0.113.254", 3128, network.enter("router")) as proxy:
        site.kubeconfig(tmp_path / "config", "super-admin", "https://tunnel.example.test", **{"proxy-url": proxy.url()})
        refused = site.play(
            "repair", {"apiwire_kops_manifest": MANIFEST, "apiwire_kubeconfig": str(tmp_path / "config")}
        )
    assert (refused.rc != 0, refused.changed, site.files() == before) == (True, 0, True), refused.output
    (stale,) = refused.findings("kubeconfig-server")
    assert (stale["hosts"], stale["expected"], stale["repairable"]) == (["w1"], f"https://{INSIDE}:443", False)
    assert "kops rolling-update" in stale["fix"]
    (derived,) = refused.findings("installer-address", "warning")
    assert "placeholder" in derived["cause"]
    for advice in ("--use-kubeconfig", "--api-server=https://tunnel.example.test:443", "=http://203.0.113.254:3128"):
        assert advice in derived["fix"]
    assert PASSWORD not in refused.output + str(refused.report)


def test_pharos(network, tmp_path):
    site = Site(network, ["localhost", "203.0.113.11"])
    for name, issued in (("kubelet",) * 2, ("admin", "super-admin"), ("controller-manager",) * 2, ("scheduler",) * 2):
        site.kubeconfig(site.path("cp1", f"/etc/kubernetes/{name}.conf"), issued, "https://localhost:6443")
    site.kubeconfig(site.path("w1", "/etc/kubernetes/kubelet.conf"), "kubelet", "https://localhost:6443")
    container = {
        "name": "proxy",
        "image": "pharos-kubelet-proxy",
        "env": [{"name": "KUBE_MASTERS", "value": "10.8.0.11"}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pharos-proxy"}, "spec": {"containers": [container]}}
    write(site.path("w1", "/etc/kubernetes/manifests/pharos-proxy.yaml"), yaml.safe_dump(pod))
    write(tmp_path / "proxy.cfg", "global\n maxconn 50\nlisten api\n bind 127.0.0.1:6443\n server cp1 10.8.0.11:6443\n")
    network.start("w1", "haproxy", "-q", "-db", "-f", tmp_path / "proxy.cfg")
    flags = {"tls-cert-file": "apiserver.crt", "tls-private-key-file": "apiserver.key", "client-ca-file": "ca.crt"}
    files = {flag: (name, f"/etc/kubernetes/pki/{name}") for flag, name in flags.items()}
    site.serve(6443, "/etc/kubernetes/manifests/kube-apiserver.yaml", files)

    healthy = site.play("verify", {"apiwire_pharos_config": PHAROS})
    assert (healthy.rc, healthy.findings(severity="error")) == (0, []), healthy.output

    # Without cluster.yml, the layout alone must hold repair back.
    site.kubeconfig(site.path("cp1", "/etc/kubernetes/scheduler.conf"), "scheduler", "https://localhost:8443")
    before = site.files()
    refused = site.play("repair", {})
    assert (refused.report["installer"], refused.changed, site.files() == before) == ("pharos", 0, True), refused.output
    (stale,) = refused.findings("kubeconfig-server", "error")
    assert (stale["hosts"], stale["repairable"]) == (["cp1"], False)
    assert "pharos up" in stale["fix"]
