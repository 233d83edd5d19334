"""Every kind of repair that writes a journal: how a release is brought to make it, and what its rollback needs."""

import base64
import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import addons
import pki
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from direct import job
from lab import faults
from lab.base import CLUSTER_INFO, KUBEADM_CONFIG
from lab.bystanders import HAPROXY, NGINX, local_proxy, point_at
from lab.extensions import objects, server
from lab.extensions.network import pod_network
from lab.extensions.objects import issue
from lab.full.images import BASE_IMAGE
from lab.system import write
from support import shared

from .journals import CONTROLLER, state_dir
from .results import run_modules

KUBELET, ADMIN, SCHEDULER = (f"/etc/kubernetes/{name}.conf" for name in ("kubelet", "admin", "scheduler"))
MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
CALICO_FILE, ROUTER_FILE = "/etc/cni/net.d/calico-kubeconfig", "/var/lib/kube-router/kubeconfig"
ALLOWED_NAMES = "requestheader-allowed-names"
NEAR_ITS_END = (-355, 10)
FULL_SHAPE = {"cp": 1, "workers": 1, "spare": 0}


@contextlib.contextmanager
def isolated_lab():
    """A light lab in a network namespace, so that no stored address can lead out of it."""
    with pod_network(workers=2) as network:
        # So that `reset` keeps the controllers that Services need.
        manifest = "cp1/root/etc/kubernetes/manifests/kube-controller-manager.yaml"
        shutil.copy(network.lab.directory / "nodes" / manifest, network.lab.directory / "pristine" / manifest)
        yield network


class Repair(contextlib.ExitStack):
    """`surround` runs for the recording and for the test, `make` only for the first, and the rest for the second."""

    def __init__(self, lab):
        super().__init__()
        self.lab, self.ports, self.variables = lab, {}, {}

    def surround(self):
        """Start what the journal refers to and does not hold. Each port that may differ goes into `ports`."""

    def make(self):
        """Break the cluster, and have the release repair it."""
        raise NotImplementedError

    def load(self):
        """Have running programs load what the repair wrote, as the repair did."""

    def processes(self):
        """By name, the identities of the processes or pods that the rollback must replace."""
        return {}

    def run(self, name, **variables):
        raise NotImplementedError

    def passes(self, name, **variables):
        run = self.run(name, **variables)
        assert run.rc == 0 and run.changed, run.output

    def _named(self, variables):
        return {f"apiwire_{name}": value for name, value in {**self.variables, **variables}.items()}


class OnLightLab(Repair):
    def __init__(self, network):
        super().__init__(network.lab)
        self.network, lab = network, network.lab
        network.clear()
        lab.reset()
        shutil.rmtree(state_dir(lab, CONTROLLER), ignore_errors=True)
        etcd = re.search(r"--etcd-servers=\S+:(\d+)", lab.path("cp1", MANIFEST).read_text())[1]
        self.ports = {"balancer": lab.lb_port, "bind": lab.bind_port, "etcd": int(etcd)}

    def run(self, name, **variables):
        return job(self.lab, name, self._named(variables))

    def other_endpoint(self):
        self.ports["other"] = self.lab.open_port()
        return f"{self.lab.lb_host}:{self.ports['other']}"


class MoveToAnotherName(OnLightLab):
    def surround(self):
        self.other_endpoint()

    def make(self):
        lab = self.lab
        write(lab.path("cp1", "/etc/kubernetes/kubeadm-config.yaml"), "# Mine.\n" + shared(lab, KUBEADM_CONFIG))
        self.passes("migrate", endpoint=f"{lab.other_lb_host}:{self.ports['other']}", retire_sans=[lab.lb_host])

    def load(self):
        for node in self.lab.control_plane:
            pki.loaded(self.lab, node)


class MoveCutShort(OnLightLab):
    def surround(self):
        self.endpoint = self.other_endpoint()

    def make(self):
        def kill(_):
            if self.endpoint in self.lab.path("cp1", ADMIN).read_text():
                raise InterruptedError

        with subprocess.Popen(["true"]) as ended:
            pass
        with contextlib.suppress(InterruptedError):
            job(self.lab, "migrate", {"apiwire_endpoint": self.endpoint}, before_round=kill, pid=ended.pid)


class EndpointWithoutPort(OnLightLab):
    def make(self):
        faults.endpoint_without_port(self.lab)
        self.passes("repair", endpoint=self.lab.endpoint)


class AddOns(OnLightLab):
    def surround(self):
        self.old = old = self.other_endpoint()
        workloads = [*addons.cilium(old), *addons.calico(old), *addons.flannel(old), *addons.kube_router(old)]
        self.enter_context(addons.installed(self.lab, workloads))

    def make(self):
        write(self.lab.path("w1", CALICO_FILE), addons.kubeconfig(f"https://{self.old}", "token: abc"))
        write(self.lab.path("w2", ROUTER_FILE), addons.kubeconfig(f"https://{self.old}"))
        self.passes("repair")

    def processes(self):
        path = "jsonpath={.metadata.generation}"
        return {"calico-node": [self.lab.kubectl("get", "-n", "kube-system", "daemonset/calico-node", "-o", path)]}


class Konnectivity(OnLightLab):
    def surround(self):
        self.other_endpoint()
        self.enter_context(addons.installed(self.lab, addons.konnectivity(f"127.0.0.9:{self.ports['other']}")))

    def make(self):
        self.passes("repair")


class NginxUpstreams(OnLightLab):
    path = NGINX

    def surround(self):
        lab = self.lab
        self.ports["proxy"] = port = lab.reserve_port()
        point_at(lab, f"127.0.0.1:{port}", ["w1"])
        lab.replace_in_file("w1", KUBELET, "    server:", "    tls-server-name: kubernetes\n    server:")
        upstreams = [*map(lab.api_server, lab.control_plane), f"127.0.0.19:{lab.bind_port}"]
        self.master = self.enter_context(local_proxy(lab, "w1", self.path, port, upstreams))

    def make(self):
        self.passes("repair", also_repair="local-proxy-upstreams")

    def processes(self):
        return {"workers": Path(f"/proc/{self.master.pid}/task/{self.master.pid}/children").read_text().split()}


class HaproxyUpstreams(NginxUpstreams):
    path = HAPROXY


def trust_another_ca(lab):
    ours = base64.b64encode(lab.path("cp1", f"{pki.PKI}/ca.crt").read_bytes()).decode()
    theirs = objects.encoded(issue("kubernetes", ca=True).pem)
    lab.replace_in_file("w1", KUBELET, ours, theirs)
    lab.replace_in_configmap(*CLUSTER_INFO, ours, theirs)


class AnotherCa(OnLightLab):
    def make(self):
        trust_another_ca(self.lab)
        self.passes("repair")


class ExpiringCertificates(OnLightLab):
    def make(self):
        for node, path in (("cp1", ADMIN), ("cp2", pki.SERVING), ("w1", pki.KUBELET)):
            pki.reissue(self.lab, node, path, days=NEAR_ITS_END)
        pki.loaded(self.lab, "cp2")
        self.passes("repair", also_repair="certificate-expiring")

    def load(self):
        pki.loaded(self.lab, "cp2")


class ExpiredCertificates(OnLightLab):
    def make(self):
        pki.expire(self.lab, "cp2", SCHEDULER)
        pki.expire(self.lab, "w1", pki.KUBELET)
        self.passes("repair")


def replace_serving_key(lab, node):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    lab.path(node, f"{pki.PKI}/apiserver.key").write_bytes(issue("other").key.private_bytes(*form))


class AnotherKey(OnLightLab):
    def make(self):
        replace_serving_key(self.lab, "cp2")
        self.passes("repair")

    def load(self):
        pki.loaded(self.lab, "cp2")


class UnrecordedSan(OnLightLab):
    def make(self):
        self.passes("repair", extra_sans=["192.0.2.1"], also_repair="certificate-name-unrecorded")


class ExternalCa(MoveToAnotherName):
    """One run writes the requests, and the next installs the answers."""

    def make(self):
        lab, authority = self.lab, pki.authority(self.lab)
        for node in lab.control_plane:
            lab.path(node, f"{pki.PKI}/ca.key").unlink()
        self.run("repair", extra_sans=["api.example.test"])
        for node in lab.control_plane:
            request = x509.load_pem_x509_csr(lab.path(node, f"{pki.PKI}/apiserver.csr").read_bytes())
            lab.path(node, f"{pki.PKI}/apiserver-signed.pem").write_text(pki.pem(pki.sign(request, authority)))
        self.passes("repair", extra_sans=["api.example.test"])


def serve_webhook(network, namespace, selector, pods, bundle):
    network.route(network.create(objects.service(namespace, "hook", selector)), pods)
    network.create(objects.webhook(namespace, objects.client_config(namespace, "hook", bundle)))


class Webhooks(OnLightLab):
    """A Service that selects another application's pods too, and caBundles with a former CA or with none."""

    def surround(self):
        network, ca, manager = self.network, issue("Lab CA", ca=True), {"control-plane": "controller-manager"}
        network.pod("shared", "ours", {**manager, "app.kubernetes.io/name": "ours"}, issue("hook.shared.svc", ca))
        network.pod("shared", "theirs", manager, issue("theirs.shared.svc", ca))
        serve_webhook(network, "shared", manager, 2, ca.pem)
        network.pod("rotated", "hook", {"app": "hook"}, issue("hook.rotated.svc", ca))
        serve_webhook(network, "rotated", {"app": "hook"}, 1, issue("Old CA", ca=True).pem)
        network.create(objects.api_service("rotated.test", objects.client_config("rotated", "hook", None)))
        self.callback(network.clear)

    def make(self):
        self.run("repair", also_repair="extension-selector,extension-ca-bundle")


class FrontProxyNames(OnLightLab):
    def surround(self):
        self.callback(self._set_names, '["front-proxy-client"]')

    def _set_names(self, text):
        patch = {"data": {ALLOWED_NAMES: text}}
        self.network.request("PATCH", server.AUTHENTICATION, patch, "application/merge-patch+json")

    def make(self):
        self.lab.replace_in_file("cp2", MANIFEST, f"--{ALLOWED_NAMES}=front-proxy-client", f"--{ALLOWED_NAMES}=")
        self.lab.restart_api_server("cp2")
        self._set_names('["","front-proxy-client"]')
        self.passes("repair", also_repair="front-proxy-allowed-names")

    def processes(self):
        return {"kube-apiserver": [self.lab.pod("cp2").pid]}


class Modules(OnLightLab):
    def surround(self):
        self.server = f"https://{self.other_endpoint()}"

    def make(self):
        calls = {
            "kubeconfig_server": {"path": str(self.lab.path("cp1", "/root/.kube/config")), "server": self.server},
            "configmap_server": {"name": "kube-proxy", "server": self.server},
            "apiserver_certificate": {"sans": ["api.example.test"]},
        }
        run_modules(self.lab, calls)

    def load(self):
        pki.loaded(self.lab, "cp1")


class ModuleOnTheController(OnLightLab):
    """With a kubeconfig, the journal is kept on the controller."""

    def surround(self):
        self.server = f"https://{self.other_endpoint()}"
        self.variables = {"kubeconfig": str(self.lab.path("cp1", ADMIN))}

    def make(self):
        options = {"name": "cluster-info", "server": self.server, **self.variables}
        run_modules(self.lab, {"configmap_server": options}, apiwire_state_dir=str(state_dir(self.lab, CONTROLLER)))


class OnFullLab(Repair):
    def run(self, name, **variables):
        return self.lab.playbook(name, self._named(variables))

    def pids(self, *programs):
        return {(node, program): self.lab.pids(node, program) for node, program in programs}

    def pods(self, namespace, *selectors):
        listing = ("get", "pods", "-n", namespace, "-o", "name", "-l")
        return {selector: self.lab.kubectl(*listing, selector).split() for selector in selectors}

    def await_rollout(self, *workload):
        self.lab.wait_for("a rollout", lambda: self.lab.kubectl("rollout", "status", *workload, "--timeout=20s"), 180)


def _agent(name, **fields):
    main = {"name": "main", "image": BASE_IMAGE, "command": ["sleep", "86400"], **fields}
    on_w1 = {"kubernetes.io/hostname": "w1"}
    return addons.workload("DaemonSet", name, main, nodeSelector=on_w1, terminationGracePeriodSeconds=0)


class MoveWithRunningClients(OnFullLab):
    agents = ("cilium", "calico-node", "kube-router")

    def surround(self):
        lab = self.lab
        self.ports["other"] = lab.open_port()
        write(lab.path("w1", ROUTER_FILE), addons.kubeconfig(f"https://{lab.endpoint}"))
        workloads = [
            _agent("cilium", env=addons.container("main", **addons.service_env(lab.endpoint))["env"]),
            addons.calico(lab.endpoint)[0],
            _agent("calico-node", envFrom=[{"configMapRef": {"name": "kubernetes-services-endpoint"}}]),
            _agent("kube-router"),
        ]
        addons.apply(lab, workloads)
        self._await_agents()

    def _await_agents(self):
        for name in self.agents:
            self.await_rollout("-n", "kube-system", f"daemonset/{name}")

    def make(self):
        self.passes("migrate", endpoint=f"{self.lab.lb_host}:{self.ports['other']}")

    def load(self):
        self.lab.reload_clients(["w1"])
        self._await_agents()
        self.lab.wait_until_healthy()

    def processes(self):
        pods = self.pods("kube-system", *(f"k8s-app={name}" for name in self.agents))
        return {**pods, **self.pids(("w1", "kubelet"), ("w1", "kube-proxy"), ("cp1", "kube-proxy"))}


class RenewalWithRunningClients(OnFullLab):
    def surround(self):
        # Or the kubelet would replace a certificate that is near its end by itself.
        rotates = "rotateCertificates: "
        self.lab.replace_in_file("w1", "/var/lib/kubelet/config.yaml", f"{rotates}true", f"{rotates}false")

    def make(self):
        for node, path in (("cp1", SCHEDULER), ("cp1", pki.SERVING), ("w1", pki.KUBELET)):
            pki.reissue(self.lab, node, path, days=NEAR_ITS_END)
        self.passes("repair", also_repair="certificate-expiring")

    def processes(self):
        return self.pids(("w1", "kubelet"), ("cp1", "kube-scheduler"))


class HostsEntry(OnFullLab):
    def make(self):
        lab = self.lab
        stale = f"{lab.address('controller')} {lab.lb_host}"
        lab.replace_in_file("w1", "/etc/hosts", f"{lab.address('lb')} {lab.lb_host}", stale)
        self.passes("repair")


class StaleWebhookCertificate(OnFullLab):
    def _apply(self, *items):
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.lab.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=document)

    def surround(self):
        ca, container = issue("Lab CA", ca=True), {"ports": [{"containerPort": objects.PORT}]}
        container["readinessProbe"] = {"tcpSocket": {"port": objects.PORT}, "periodSeconds": 1}
        container["volumeMounts"] = [{"name": "tls", "mountPath": "/tls"}]
        pod = {"volumes": [{"name": "tls", "secret": {"secretName": "hook"}}]}
        self._apply(objects.secret("default", "hook", issue("hook.default.svc", ca, days=(-9, -1))))
        self.lab.deploy("hook", Path(server.__file__).read_text(), container=container, pod=pod)
        self._apply(
            objects.secret("default", "hook", issue("hook.default.svc", ca)),
            objects.service("default", "hook", {"app": "hook"}),
            objects.webhook("hook", objects.client_config("default", "hook", ca.pem)),
        )

    def make(self):
        self.passes("repair", also_repair="extension-stale-certificate")

    def load(self):
        self.await_rollout("deployment/hook")

    def processes(self):
        return self.pods("default", "app=hook")


def _by_name(base):
    kinds = [kind for kind in globals().values() if isinstance(kind, type) and base in kind.__mro__[1:]]
    return {re.sub(r"\B(?=[A-Z])", "-", kind.__name__).lower(): kind for kind in kinds}


LIGHT, FULL = _by_name(OnLightLab), _by_name(OnFullLab)
