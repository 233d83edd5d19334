"""The path from each API server to each kubelet: `kubectl logs` fails, verify says why, and its steps end that."""

import json

import pytest
import yaml
from direct import job
from lab.system import LabError, in_parallel, run
from support import failing

MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
PKI, CONFIG, FLAGS = "/etc/kubernetes/pki", "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"
# What VirtualBox gives the first interface of every machine.
NAT = "10.0.2.15"
# An HTTP proxy on a Unix socket, which is what konnectivity-server is to an API server.
TUNNEL = """
import select, socket, socketserver

class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        host, port = self.request.recv(4096).split()[1].decode().rsplit(":", 1)
        far = socket.create_connection((host, int(port)), source_address=(SOURCE, 0))
        self.request.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
        while True:
            for end in select.select([self.request, far], [], [])[0]:
                if not (data := end.recv(65536)):
                    return
                (self.request if end is far else far).sendall(data)

socketserver.ThreadingUnixStreamServer(PATH, Tunnel).serve_forever()
"""


def kubectl(lab, server, *arguments):
    command = [*lab.kubectl_command(), f"--server=https://{lab.api_server(server)}", "--request-timeout=20s"]
    return run(*command, *arguments, env=lab.environment())


def logs(lab, node, server="cp1"):
    """`kubectl logs` for a pod on the node, through one API server. Empty if it works, or else the error."""
    selector = ["-l", "k8s-app=kube-proxy", "--field-selector", f"spec.nodeName={node}", "-o", "name"]
    pod = lab.kubectl("get", "pods", "-n", "kube-system", *selector).split()[0]
    try:
        kubectl(lab, server, "logs", "-n", "kube-system", pod, "--tail=1")
    except LabError as error:
        return str(error)
    return ""


def await_logs(lab, node, server="cp1", error=None):
    def is_so():
        seen = logs(lab, node, server)
        if error in seen if error else not seen:
            return True
        raise LabError(seen or "it works")

    lab.wait_for(f"`kubectl logs` on {node} through {server} to give {error or 'the log'}", is_so, 120, 2)


def follow(lab, finding):
    """Paste each command where its step says."""
    assert any(step["command"] for step in finding["steps"]), finding
    for step in (step for step in finding["steps"] if step["command"]):
        where = step["text"].partition(",")[0]
        hosts = {"On each of these nodes": finding["hosts"], "With kubectl": ["cp1"]}.get(where, [where[3:]])
        for host in hosts:
            old = lab.pids(host, "kube-apiserver")
            lab.run(host, "env", "KUBECONFIG=/etc/kubernetes/admin.conf", "sh", "-ec", step["command"])
            if MANIFEST in step["command"]:
                await_api_server(lab, host, old)


def await_api_server(lab, host, old):
    def is_new():
        pids = lab.pids(host, "kube-apiserver")
        return pids and set(pids).isdisjoint(old) and kubectl(lab, host, "get", "--raw=/readyz")

    lab.wait_for(f"a new API server on {host}", is_new, 240, 2)


def restart_with(lab, host, flags=None, env=None):
    """None removes a flag."""
    path, old = lab.path(host, MANIFEST), lab.pids(host, "kube-apiserver")
    manifest = yaml.safe_load(path.read_text())
    container = manifest["spec"]["containers"][0]
    given = {**dict(word[2:].split("=", 1) for word in container["command"][1:]), **(flags or {})}
    container["command"][1:] = [f"--{name}={value}" for name, value in given.items() if value is not None]
    if env:
        container["env"] = [{"name": name, "value": value} for name, value in env.items()]
    manifest["spec"]["terminationGracePeriodSeconds"] = 1
    path.write_text(yaml.safe_dump(manifest))
    await_api_server(lab, host, old)


def forget(lab, host, name):
    hosts = lab.path(host, "/etc/hosts")
    hosts.write_text("".join(line for line in hosts.read_text().splitlines(True) if name not in line.split()))


def verified(lab, *expected, seconds=60, **options):
    """The findings, once they are these. A client whose API server has just restarted needs a moment."""

    def attempt():
        done = job(lab, "verify", **options)
        if sorted(failing(done)) != sorted(expected):
            raise LabError(done.output)
        return done

    done = lab.wait_for(f"verify to find {expected}", attempt, seconds, 5)
    print(done.output)
    return done


def with_cause(done, words):
    (finding,) = (finding for finding in done.findings() if words in finding["cause"])
    return finding


def reached(done):
    paths = (path for path in done.report["paths"] if (path["server"], path["status"]) == ("kubelets", "ok"))
    return {path["host"]: sorted(path["backends"]) for path in paths}


def test_a_firewall_rule_and_an_address_that_every_machine_has(full):
    rule = "INPUT -p tcp -m tcp --dport 10250 -j REJECT --reject-with icmp-host-prohibited"
    full.run("w1", "iptables", "-A", *rule.split())
    add = f"ip link add nat type veth; ip link set nat up; ip address add {NAT}/24 dev nat"
    in_parallel(lambda node: full.run(node, "sh", "-ec", add), full.nodes)
    # With no --node-ip and no address for its name, a kubelet takes that of the default route's interface.
    full.run("w2", "ip", "route", "replace", "default", "via", "10.0.2.2", "dev", "nat")
    forget(full, "w2", "w2")
    full.replace_in_file("w2", FLAGS, f"--node-ip={full.address('w2')}", "")
    full.restart_kubelet("w2")
    await_logs(full, "w1", error="no route to host")
    await_logs(full, "w2", error="NotFound")
    assert full.kubectl("get", "--raw=/api/v1/nodes/w2/proxy/healthz") == "ok"

    done = verified(full, ("kubelet-unreachable", "w1"), ("kubelet-address", "w2"))
    assert reached(done) == dict.fromkeys(full.control_plane, full.control_plane)
    operator = {"apiwire_kubeconfig": str(full.path("cp1", "/etc/kubernetes/admin.conf"))}
    alone = job(full, "verify", operator, inventory={"all": {}})
    assert sorted(failing(alone)) == [("kubelet-address", "w2"), ("kubelet-unreachable", "w1")], alone.output

    follow(full, with_cause(done, rule))
    follow(full, with_cause(done, "another node's kubelet answers"))
    for server in full.control_plane:
        await_logs(full, "w1", server)
        await_logs(full, "w2", server)
    assert reached(verified(full)) == dict.fromkeys(full.control_plane, full.nodes)


@pytest.mark.long
def test_an_api_server_that_verifies_kubelets_and_one_with_a_proxy(full):
    proxy = {"HTTPS_PROXY": f"http://{full.address('lb')}:3128", "NO_PROXY": "10.96.0.0/12,.svc"}
    changes = {"cp2": {"env": proxy}, "cp3": {"flags": {"kubelet-certificate-authority": f"{PKI}/ca.crt"}}}
    in_parallel(lambda host: restart_with(full, host, **changes[host]), list(changes))
    await_logs(full, "w1", "cp2", "proxyconnect")
    await_logs(full, "w1", "cp3", "x509")
    done = verified(full, ("kubelet-unreachable", *full.nodes), ("kubelet-certificate", *full.nodes))
    follow(full, with_cause(done, "HTTPS_PROXY"))
    await_logs(full, "w1", "cp2")

    follow(full, with_cause(done, "self-signed"))
    await_logs(full, "w1", error="tls: internal error")
    follow(full, with_cause(verified(full, ("kubelet-certificate", *full.nodes)), "wait for approval"))
    for node in full.nodes:
        await_logs(full, node, "cp3")
    assert verified(full).findings() == []


@pytest.mark.long
def test_a_name_that_does_not_resolve_and_an_api_server_with_no_credential(full):
    forget(full, "cp2", "w1")
    changes = {
        "cp2": {"kubelet-preferred-address-types": None},
        "cp3": {"kubelet-client-certificate": None, "kubelet-client-key": None},
    }
    in_parallel(lambda host: restart_with(full, host, changes[host]), list(changes))
    await_logs(full, "w1", "cp2", "lookup w1")
    await_logs(full, "w1", "cp3", "credentials")
    unresolved = [node for node in full.nodes if logs(full, node, "cp2")]
    done = verified(full, ("kubelet-address", *unresolved), ("kubelet-unauthorized", *full.nodes))
    causes = ["does not resolve", "presents no client certificate"]
    in_parallel(lambda words: follow(full, with_cause(done, words)), causes)
    await_logs(full, "w1", "cp2")
    await_logs(full, "w1", "cp3")
    verified(full)


@pytest.mark.long
def test_kubelets_that_listen_elsewhere_or_trust_another_ca_and_a_rule_on_the_way_out(full):
    config = full.path("w1", CONFIG)
    config.write_text(yaml.safe_dump({**yaml.safe_load(config.read_text()), "address": "127.0.0.1"}))
    full.path("w2", f"{PKI}/ca.crt").write_text(full.path("cp1", f"{PKI}/front-proxy-ca.crt").read_text())
    in_parallel(full.restart_kubelet, ["w1", "w2"])
    rule = f"OUTPUT -d {full.address('cp3')}/32 -p tcp -m tcp --dport 10250 -j REJECT --reject-with tcp-reset"
    full.run("cp2", "iptables", "-A", *rule.split())
    await_logs(full, "w1", error="connection refused")
    await_logs(full, "w2", error="credentials")
    await_logs(full, "cp3", "cp2", "connection refused")
    done = verified(full, ("kubelet-unreachable", "w1"), ("kubelet-unauthorized", "w2"), ("kubelet-unreachable", "cp3"))
    for words in ("listen on another address", "lacks the cluster's CA", rule):
        follow(full, with_cause(done, words))
    for node in ("w1", "w2", "cp3"):
        await_logs(full, node, "cp2")
    verified(full)


@pytest.mark.long
def test_a_credential_with_no_role_and_a_tunnel(full):
    stem, authority = f"{PKI}/no-role", f"-CA {PKI}/ca.crt -CAkey {PKI}/ca.key"
    issue = f"openssl req -x509 {authority} -newkey rsa:2048 -nodes -subj /CN=no-role -days 300"
    issue += f" -addext basicConstraints=CA:false -keyout {stem}.key -out {stem}.crt"
    full.run("cp2", "sh", "-c", issue)
    # Only the tunnel, which leaves cp3 from another address, gets to w1.
    far_side = full.address("cp3").rpartition(".")[0] + ".200"
    full.run("cp3", "ip", "address", "add", f"{far_side}/32", "dev", "lo")
    full.run("w1", "iptables", "-A", *f"INPUT -s {full.address('cp3')} -p tcp --dport 10250 -j DROP".split())
    socket = f"{PKI}/tunnel.socket"
    full.path("cp3", "/root/tunnel.py").write_text(f"PATH, SOURCE = {socket!r}, {far_side!r}\n{TUNNEL}")
    full.start_service("cp3", "tunnel", "python3 /root/tunnel.py")
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}}
    selector = {"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration"}
    selector["egressSelections"] = [{"name": "cluster", "connection": connection}]
    full.path("cp3", f"{PKI}/egress.yaml").write_text(json.dumps(selector))
    changes = {
        "cp2": {"kubelet-client-certificate": f"{stem}.crt", "kubelet-client-key": f"{stem}.key"},
        "cp3": {"egress-selector-config-file": f"{PKI}/egress.yaml"},
    }
    in_parallel(lambda host: restart_with(full, host, changes[host]), list(changes))
    await_logs(full, "w1", "cp2", "Forbidden")
    await_logs(full, "w1", "cp3")
    done = verified(full, ("kubelet-unauthorized", *full.nodes))
    assert reached(done) == dict.fromkeys(["cp1", "cp3"], full.nodes)
    follow(full, with_cause(done, "no role allows it"))
    for node in full.nodes:
        await_logs(full, node, "cp2")

    full.run("cp3", "systemctl", "stop", "tunnel")
    await_logs(full, "w1", "cp3", "tunnel.socket")
    assert with_cause(verified(full, ("kubelet-unreachable", *full.nodes)), "through a tunnel")


@pytest.mark.long
def test_a_renamed_host_and_a_deleted_node(full):
    def renewed(node):
        return full.kubectl("get", "lease", "-n", "kube-node-lease", node, "-o", "jsonpath={.spec.renewTime}")

    full.run("w1", "hostname", "renamed")
    full.restart_kubelet("w1")
    full.kubectl("delete", "node", "w2")
    full.wait_for(
        "the kubelet to be refused", lambda: 'nodes \\"renamed\\" is forbidden' in full.journal("w1", "kubelet")
    )
    # A kubelet that has just booted is given a minute to register.
    done = verified(full, ("kubelet-identity", "w1"), ("kubelet-identity", "w2"), seconds=120)

    before = renewed("w1")
    follow(full, with_cause(done, "takes the name renamed"))
    full.wait_for("w1 to renew its lease", lambda: renewed("w1") != before)
    await_logs(full, "w1")
