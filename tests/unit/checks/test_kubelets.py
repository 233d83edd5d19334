"""The path from each API server to each kubelet, and a kubelet's names."""

import json

import pytest
from snapshots import pki, texts, wire
from snapshots.api import resource
from snapshots.cluster import timestamp
from snapshots.kubelets import kubelet
from snapshots.pki import CA, NOW
from snapshots.shapes import ADDRESSES, NODES, kubeadm, kubelet_pair, kubespray
from snapshots.table import error, fault, healthy, unknown, warning

ADDRESS, UNREACHABLE, IDENTITY = "kubelet-address", "kubelet-unreachable", "kubelet-identity"
CERTIFICATE, UNAUTHORIZED = "kubelet-certificate", "kubelet-unauthorized"
SERVERS, NAT = "cp1 cp2", "192.0.2.15"
W1, W2 = (f"{ADDRESSES[name]}:10250" for name in ("w1", "w2"))
CLIENT, EGRESS = f"{texts.PKI}/apiserver-kubelet-client", f"{texts.ETC}/egress.yaml"
REJECT = "-A INPUT -p tcp -m tcp --dport 10250 -j REJECT"


def status(cluster, name):
    return cluster.objects[f"/api/v1/nodes/{name}"]["status"]


def register(cluster, name, **addresses):
    status(cluster, name)["addresses"] = [{"type": kind, "address": value} for kind, value in addresses.items()]


def ready(cluster, name, value):
    status(cluster, name)["conditions"] = [{"type": "Ready", "status": value}]


def behind_nat(cluster, *names):
    for host in cluster.hosts.values():
        host.interfaces.append(NAT)
    for name in names:
        register(cluster, name, InternalIP=NAT, Hostname=name)
        del cluster[name].processes["kubelet"].flags["node-ip"]


def firewall(cluster, hook, certain=True):
    def read(_cluster, _host, spec):
        chain = hook.upper()
        block = {"tool": "iptables", "table": "filter", "base_chain": chain, "chain": chain, "verdict": "reject"}
        block.update(rule=REJECT.replace("INPUT", chain), certain=certain, manager=None)
        return {"blocks": [block] if spec["connection"]["hook"] == hook else [], "tools": ["iptables"]}

    cluster.answer("firewall", read)


def rejecting(hook="input", certain=True):
    return kubeadm().serve(W1, wire.REFUSED).then(firewall, hook, certain)


def verifying(**sans):
    """Every kubelet has a certificate from the cluster, for its name and address unless `sans` says otherwise."""
    cluster = kubeadm().flags(SERVERS, "apiserver", kubelet_certificate_authority=f"{texts.PKI}/ca.crt")
    for name in NODES.split():
        kubelet(cluster, name, certificate=serving(name, sans=sans.get(name, (name, ADDRESSES[name]))))
    return cluster


def serving(name, **options):
    return pki.issue(f"system:node:{name}", CA, usage=pki.SERVER, **options).certificate


def request(cluster, node, name, age, decided=False):
    spec = {"signerName": "kubernetes.io/kubelet-serving", "username": f"system:node:{node}"}
    state = {"conditions": [{"type": "Approved", "status": "True"}]} if decided else {}
    fields = {"metadata": {"creationTimestamp": timestamp(NOW - age)}, "spec": spec, "status": state}
    cluster.add(resource("certificates.k8s.io/v1", "CertificateSigningRequest", name, **fields))


def waiting():
    return (
        kubeadm().then(kubelet, "w1", certificate="").then(request, "w1", "csr-b", 900).then(request, "w1", "csr-a", 5)
    )


def selecting(network="cluster"):
    selections = [{"name": network, "connection": {"proxyProtocol": "GRPC"}}]
    cluster = kubeadm().write(SERVERS, EGRESS, texts.dump({"egressSelections": selections}))
    return cluster.flags(SERVERS, "apiserver", egress_selector_config_file=EGRESS)


def proxying(no_proxy):
    return kubeadm().running("cp2", "apiserver", env={"HTTPS_PROXY": "http://192.0.2.3:3128", "NO_PROXY": no_proxy})


def by_name():
    return kubeadm().flags(SERVERS, "apiserver", kubelet_preferred_address_types=None)


def named(cluster, host, name, **flags):
    cluster[host].processes["kubelet"].flags.update({"hostname-override": name, **flags})


def cloned(name):
    """w2 is a copy of w1's disk."""
    pair = kubelet_pair("w1")
    cluster = kubeadm().write("w2", texts.KUBELET_PEM, pair.certificate + pair.key).restart("w2", "kubelet")
    return cluster.then(named, "w2", name).delete("/api/v1/nodes/w2")


def on_port(cluster, port):
    status(cluster, "w1")["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    cluster.running("w1", "kubelet", listens=[["::", port]])


def without_a_host(cluster, name, address, **labels):
    cluster.add(resource("v1", "Node", name, labels, status={}))
    cluster.then(register, name, InternalIP=address).then(ready, name, "True")


def without_proxy_permission(cluster):
    return cluster.api_only().fail("nodes/proxy", 403, "nodes is forbidden")


# By name: the cluster, its one finding's rule and hosts, words of its cause, and words of its commands.
CAUSES = {
    "a rule on the node": (rejecting, UNREACHABLE, "w1", REJECT, "-I INPUT -s 192.0.2.12 -p tcp --dport 10250"),
    "a rule on the way out": (lambda: rejecting("output"), UNREACHABLE, "w1", "API server's own node", "-I OUTPUT"),
    "a rule that may not apply": (lambda: rejecting(certain=False), UNREACHABLE, "w1", "may be what stops it", ""),
    "a firewall between the nodes": (
        lambda: kubeadm().serve(W1, wire.DROPPED).serve(W2, wire.DROPPED),
        *(UNREACHABLE, "w1 w2", "port 10250 times out.", ""),
    ),
    "one API server with no route": (
        lambda: kubeadm().serve(W1, wire.NO_ROUTE, on="cp2"),
        *(UNREACHABLE, "w1", "The API server on cp2 cannot", ""),
    ),
    "a node that the run leaves out": (lambda: rejecting().limit(SERVERS), UNREACHABLE, "w1", "is refused.", ""),
    "a handshake that stalls": (lambda: kubeadm().serve(W1, wire.SILENT), UNREACHABLE, "w1", "no TLS handshake", ""),
    "a kubelet on loopback": (
        lambda: kubeadm().running("w1", "kubelet", listens=[["127.0.0.1", 10250]]),
        *(UNREACHABLE, "w1", "listen on another address", 'address: "192.0.2.21"'),
    ),
    "a hardened unit": (
        lambda: kubespray().then(kubelet, "w1", denied=(ADDRESSES["cp2"],)),
        *(UNREACHABLE, "w1", "IPAddressDeny", "IPAddressAllow=192.0.2.12"),
    ),
    "a proxy": (lambda: proxying(".svc"), UNREACHABLE, NODES, "HTTPS_PROXY", "192.0.2.21,192.0.2.22"),
    "a tunnel that fails": (lambda: selecting().serve(W1, wire.REFUSED), UNREACHABLE, "w1", "through a tunnel", ""),
    "a tunnel for etcd alone": (
        lambda: selecting("etcd").serve(W1, wire.REFUSED, on=SERVERS),
        *(UNREACHABLE, "w1", "is refused", ""),
    ),
    "a refusal, with the API alone": (lambda: rejecting().api_only(), UNREACHABLE, "w1", "API alone", ""),
    "an address that every machine has": (
        lambda: kubeadm().then(behind_nat, "w1", "w2"),
        *(ADDRESS, "w1 w2", "another node's kubelet", "--node-ip=192.0.2.22"),
    ),
    "that address, with the API alone": (
        lambda: kubeadm().then(behind_nat, "w1").api_only(),
        *(ADDRESS, "w1", "another node's kubelet", ""),
    ),
    "that address, where certificates are verified": (
        lambda: verifying().then(behind_nat, "w1"),
        *(ADDRESS, "w1", "another node's kubelet", "--node-ip=192.0.2.21"),
    ),
    "a name that does not resolve": (
        lambda: by_name().resolve("w1", on="cp1"),
        *(ADDRESS, "w1", "Hostname, which does not resolve", "types=InternalIP,Hostname,"),
    ),
    "a name for another node": (
        lambda: by_name().resolve("w1", ADDRESSES["w2"]),
        *(ADDRESS, "w1", "another node's kubelet", "types=InternalIP,"),
    ),
    "a name for an old address": (lambda: by_name().resolve("w1", NAT), ADDRESS, "w1", "none of that", "InternalIP,"),
    "a name for loopback": (lambda: by_name().resolve("w1", "127.0.1.1"), ADDRESS, "w1", "own loopback", "InternalIP,"),
    "a Node with no address": (lambda: kubeadm().then(register, "w1"), ADDRESS, "w1", "no address", "--node-ip="),
    "a self-signed certificate that is verified": (
        lambda: verifying().then(kubelet, "w1", certificate=None),
        *(CERTIFICATE, "w1", "self-signed", "serverTLSBootstrap: true"),
    ),
    "a certificate without the address": (lambda: verifying(w1=("w1",)), CERTIFICATE, "w1", "certificates lack", ""),
    "an expired certificate": (
        lambda: verifying().then(kubelet, "w1", certificate=serving("w1", sans=(ADDRESSES["w1"],), days=(-9, -1))),
        *(CERTIFICATE, "w1", "not in date", ""),
    ),
    "a kubelet that waits for its certificate": (waiting, CERTIFICATE, "w1", "wait for approval", "approve csr-a"),
    "that kubelet, with the API alone": (
        lambda: waiting().api_only(),
        *(CERTIFICATE, "w1", "wait for approval", "approve csr-a"),
    ),
    "no serving certificate, behind a tunnel": (
        lambda: selecting().then(kubelet, "w1", certificate=""),
        *(CERTIFICATE, "w1", "no serving certificate", ""),
    ),
    "a refused certificate, with the API alone": (
        lambda: verifying(w1=("w1",)).api_only(),
        *(CERTIFICATE, "w1", "refuses their certificates", ""),
    ),
    "a kubelet that is cut off and not in the play": (
        lambda: kubeadm().then(kubelet, "w1", can_authorize=False).limit(SERVERS),
        *(UNAUTHORIZED, "w1", "their own path to it fails", ""),
    ),
    "a rule that ends calls in two ways": (
        lambda: rejecting().serve(W1, wire.DROPPED, on="cp2"),
        *(UNREACHABLE, "w1", "on cp1, cp2 cannot", "-I INPUT"),
    ),
    "no client certificate": (
        lambda: kubeadm().flags("cp2", "apiserver", kubelet_client_certificate=None, kubelet_client_key=None),
        *(UNAUTHORIZED, NODES, "presents no client certificate", f"--kubelet-client-key={CLIENT}.key"),
    ),
    "a client certificate from another CA": (
        lambda: kubeadm().write_pair("cp2", CLIENT, pki.issue("kube-apiserver-kubelet-client", pki.OTHER_CA)),
        *(UNAUTHORIZED, NODES, "Neither the kubelets' client CA", ""),
    ),
    "another client CA": (
        lambda: kubeadm().then(kubelet, "w1", client_ca=pki.OTHER_CA.certificate),
        *(UNAUTHORIZED, "w1", "lacks the cluster's CA", "base64 -d"),
    ),
    "another client CA, behind anonymous access": (
        lambda: kubeadm().then(kubelet, "w1", client_ca=pki.OTHER_CA.certificate, allows_anonymous=True),
        *(UNAUTHORIZED, "w1", "lacks the cluster's CA", "base64 -d"),
    ),
    "no client CA": (
        lambda: kubeadm().then(kubelet, "w1", client_ca="", settings={}),
        *(UNAUTHORIZED, "w1", "have no CA", ""),
    ),
    "no role": (
        lambda: kubeadm().then(kubelet, NODES, forbidden=("kube-apiserver-kubelet-client",)),
        *(UNAUTHORIZED, NODES, "no role allows it", "--user=kube-apiserver-kubelet-client"),
    ),
    "a renamed host": (
        lambda: kubeadm().then(named, "w1", "new").lease("w1", 100, stalled=True),
        *(IDENTITY, "w1", "takes the name new", "--hostname-override=w1"),
    ),
    "a renamed copy of another node": (lambda: cloned("w2"), IDENTITY, "w2", "certificate is for w1", ""),
}

ROWS = [
    *(fault(name, build, error(rule, "kubelet", hosts)) for name, (build, rule, hosts, *_) in CAUSES.items()),
    fault("a copy of another node", lambda: cloned("w1"), error(IDENTITY, "Node/w1", "w1 w2")),
    fault("a deleted Node", lambda: kubeadm().delete("/api/v1/nodes/w1"), error(IDENTITY, "Node", "w1")),
    fault(
        "a renewal that nobody approves",
        lambda: verifying().then(request, "w1", "csr-a", 3600),
        warning(CERTIFICATE, "CertificateSigningRequest", "w1"),
    ),
    fault(
        "a call that is only slow",
        lambda: kubeadm().then(kubelet, "w1", is_prompt=False),
        unknown("path-unchecked", "kubelet", "w1"),
        resembles=[UNREACHABLE],
    ),
    fault(
        "a kubelet that waits for a stalled API to allow its caller",
        lambda: kubeadm().serve(W1, wire.HANGS),
        unknown("path-unchecked", "kubelet", "w1"),
        resembles=[UNREACHABLE],
    ),
    fault(
        "two Nodes with one address, and no permission to call them",
        lambda: without_proxy_permission(kubeadm().then(behind_nat, "w1", "w2")),
        warning(ADDRESS, "kubelet", "w1 w2", found=f"https://{NAT}:10250"),
    ),
    fault(
        "a name that does not resolve, with the API alone",
        lambda: by_name().resolve("w1").api_only(),
        unknown("path-unchecked", "kubelet", "w1"),
    ),
    fault(
        "an API server that throttles",
        lambda: kubeadm().fail("nodes/proxy", 429, "Too many requests"),
        unknown("path-unchecked", "kubelet", NODES),
        resembles=[UNREACHABLE],
    ),
    fault(
        "a stopped kubelet whose Node is still Ready",
        lambda: kubeadm().stop("w1", "kubelet"),
        error("process-not-running", "kubelet", "w1", repairable=True),
        resembles=[UNREACHABLE],
    ),
    fault(
        "a node that has just lost its power",
        lambda: kubeadm().set("w1", unreachable="No route to host", interfaces=[]),
        unknown("node-unreachable", "node", "w1"),
        resembles=[UNREACHABLE, ADDRESS],
    ),
    healthy("self-signed certificates that nothing verifies", kubeadm, CERTIFICATE, UNAUTHORIZED, IDENTITY),
    healthy("certificates from the cluster", verifying, CERTIFICATE),
    healthy("a request that was just made", lambda: verifying().then(request, "w1", "csr-a", 30), CERTIFICATE),
    healthy(
        "an old request, and a later one that was approved",
        lambda: verifying().then(request, "w1", "csr-b", 3600).then(request, "w1", "csr-a", 900, decided=True),
        CERTIFICATE,
    ),
    healthy("kubespray's kubelets", kubespray, ADDRESS, UNREACHABLE),
    healthy("a tunnel past a firewall", lambda: selecting().serve(W1, wire.DROPPED, on=SERVERS), UNREACHABLE),
    healthy("a tunnel to names that only its agents resolve", lambda: selecting().then(register, "w1", Hostname="far")),
    healthy("a proxy that spares the nodes", lambda: proxying("192.0.2.0/24"), UNREACHABLE),
    healthy("another port", lambda: kubeadm().then(on_port, 10350), UNREACHABLE),
    healthy("a NAT address that no Node has", lambda: kubeadm().then(behind_nat), ADDRESS),
    healthy("a node's own name on its loopback", lambda: by_name().resolve("cp1", "127.0.1.1", on="cp1"), ADDRESS),
    healthy("a silent Node", lambda: rejecting().then(ready, "w1", "Unknown").limit(SERVERS), UNREACHABLE),
    healthy("a Node that shuts down", lambda: rejecting().then(ready, "w1", "False").limit(SERVERS), UNREACHABLE),
    healthy(
        "a virtual node", lambda: kubeadm().then(without_a_host, "burst", NAT, type="virtual-kubelet"), UNREACHABLE
    ),
    healthy("a kubelet with no statistics yet", lambda: kubeadm().then(kubelet, "w1", says_its_name=False), ADDRESS),
    healthy("no permission to call kubelets", lambda: without_proxy_permission(kubeadm()), UNAUTHORIZED),
    healthy("a name in capitals", lambda: kubeadm().then(named, "w1", "W1"), IDENTITY),
    healthy("a name from the cloud", lambda: kubeadm().then(named, "w1", "x", **{"cloud-provider": "aws"}), IDENTITY),
]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


@pytest.mark.parametrize("name", CAUSES)
def test_the_cause_and_the_commands(name):
    build, _, _, cause, command = CAUSES[name]
    (finding,) = build().verify()["findings"]
    assert cause in finding["cause"]
    assert command in "\n".join(step["command"] or "" for step in finding["steps"])


def paths(report):
    ours = (path for path in report["paths"] if path["server"] == "kubelets")
    return {(path["host"], path["status"]): " ".join(path["backends"]) for path in ours}


def test_each_api_server_has_its_own_paths():
    report = kubeadm().serve(W1, wire.REFUSED, on="cp2").then(ready, "w2", "Unknown").verify()
    assert paths(report) == {("cp1", "ok"): "cp1 cp2 w1", ("cp2", "ok"): "cp1 cp2", ("cp2", "refused"): "w1"}
    assert [gap["hosts"] for gap in report["out_of_scope"] if "not Ready" in gap["reason"]] == [["w2"]]


def test_without_the_permission_no_path_is_claimed():
    report = without_proxy_permission(kubeadm()).verify()
    assert paths(report) == {}
    assert "nodes/proxy" in json.dumps(report["out_of_scope"])


def test_kubespray_is_told_which_variable_lasts():
    (finding,) = kubespray().then(behind_nat, "w1").verify()["findings"]
    assert finding["steps"][-1]["text"].startswith("Set ip in the inventory")


def test_a_rule_on_the_way_out_to_many_nodes_is_one_finding():
    cluster = kubeadm(control_plane=1, workers=0).then(firewall, "output")
    for number in range(1, 21):
        without_a_host(cluster, f"x{number:02}", f"198.51.100.{number}")
    (finding,) = cluster.verify()["findings"]
    assert (len(finding["hosts"]), "own node" in finding["cause"]) == (20, True)


def test_a_fault_on_many_nodes_is_one_finding_and_ends_the_calls():
    cluster = kubeadm(control_plane=1, workers=0)
    for number in range(1, 251):
        without_a_host(cluster, f"x{number:03}", f"198.51.100.{number}")
    (finding,) = cluster.verify()["findings"]
    assert finding["rule"] == UNREACHABLE
    assert 100 <= len(finding["hosts"]) < 120
