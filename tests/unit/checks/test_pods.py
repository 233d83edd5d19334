"""Pods' path to the `kubernetes` Service, and the tokens and the CA that they hold."""

import shlex
import subprocess
from itertools import cycle

import pytest
from snapshots import pki, texts
from snapshots.api import Api, resource
from snapshots.host import EDITED
from snapshots.pods import ISSUER, KEY_FILE, NO_BLOCKS, key_id, run_pod, set_keys
from snapshots.shapes import ADDRESSES, CP1, CP2, ENDPOINT, LB_IP, NODES, NOWHERE, kubeadm, kubespray
from snapshots.table import error, fault, healthy, unknown
from snapshots.wire import DROPPED, NO_NETWORK, REFUSED, SERVICE

UNREACHABLE, ENDPOINTS = "kubernetes-service-unreachable", "kubernetes-service-endpoints"
KEY, ISSUERS, STALE = "service-account-key", "service-account-issuer", "pod-credential-stale"
SLICE, KUBERNETES = "EndpointSlice/default/kubernetes", "Service/default/kubernetes"
ACCOUNT, MANIFEST = "/var/run/secrets/kubernetes.io/serviceaccount", texts.manifest_path("apiserver")
CUT_OFF, OTHER_ISSUER = {"all": REFUSED}, "https://issuer.example.test"


def with_pods(cluster=None):
    return (cluster or kubeadm()).then(set_keys, "cp1 cp2").then(run_pod, NODES)


def cut_off(hosts="w1", meets=CUT_OFF, **fields):
    return kubeadm().then(run_pod, hosts, meets=meets, **fields)


def blocks(cluster, hosts, chain="FORWARD", **fields):
    block = {
        "tool": "iptables",
        "table": "filter",
        "base_chain": chain,
        "chain": chain,
        "rule": f"-A {chain} -j REJECT",
        "verdict": "reject",
        "certain": True,
        "before_dnat": False,
        "manager": None,
        **fields,
    }
    cluster.answer("firewall", lambda _, host, spec: {"blocks": [block]} if host.name in hosts.split() else NO_BLOCKS)


def policy(cluster, namespace="default", **spec):
    spec = {"podSelector": {}, "policyTypes": ["Egress"], **spec}
    item = resource("networking.k8s.io/v1", "NetworkPolicy", f"{namespace}/limit", spec=spec)
    cluster.objects[f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/limit"] = item


def cilium_policy(cluster, namespace):
    item = resource("cilium.io/v2", "CiliumNetworkPolicy", f"{namespace}/limit", specs=[{"egress": [{}]}])
    cluster.objects[f"/apis/cilium.io/v2/namespaces/{namespace}/ciliumnetworkpolicies/limit"] = item


def global_policy(cluster, direction="Egress"):
    item = resource("crd.projectcalico.org/v1", "GlobalNetworkPolicy", "limit", spec={"types": [direction]})
    cluster.objects["/apis/crd.projectcalico.org/v1/globalnetworkpolicies/limit"] = item


def without_kube_proxy(cluster):
    cluster.stop("all", "kube-proxy").delete("/api/v1/namespaces/kube-system/configmaps/kube-proxy")
    cluster.delete(*(path for path in cluster.objects if "/pods/kube-proxy" in path))


def unreachable(hosts="w1", **fields):
    return error(UNREACHABLE, KUBERNETES, hosts, **fields)


SERVICE_ROWS = [
    fault(
        "the Service lists a former API server",
        lambda: with_pods().publish(ADDRESSES["cp1"], ADDRESSES["cp2"], NOWHERE),
        error(ENDPOINTS, SLICE, expected=f"{CP1}, {CP2}", found=f"{CP1}, {CP2}, {NOWHERE}:6443"),
        resembles=[UNREACHABLE],
    ),
    fault(
        "the Service lists another port",
        lambda: with_pods().publish(ADDRESSES["cp1"], port=443),
        error(ENDPOINTS, SLICE, found=f"{ADDRESSES['cp1']}:443"),
    ),
    fault("it lists nothing, with the API alone", lambda: kubeadm().publish().api_only(), error(ENDPOINTS, SLICE)),
    fault("the Service lists nothing", lambda: with_pods().publish(), error(ENDPOINTS, SLICE, found="")),
    healthy(
        "the Service lists what may be a node that is not in the run",
        lambda: with_pods().publish(ADDRESSES["cp1"], NOWHERE).limit("cp1"),
        ENDPOINTS,
    ),
    healthy("the Service lists the load balancer", lambda: with_pods().publish(LB_IP, port=8443), ENDPOINTS),
    fault(
        "a worker with no pod cannot reach the bind port",
        lambda: kubeadm().serve(CP1, DROPPED, on="w1").serve(CP2, DROPPED, on="w1"),
        unreachable(expected=f"{CP1}, {CP2}", found=f"https://{SERVICE}"),
    ),
    fault(
        "workers cannot reach one API server", lambda: with_pods().serve(CP2, DROPPED, on="w1 w2"), unreachable("w1 w2")
    ),
    healthy(
        "a node with no default route cannot connect to a Service, although its pods can",
        lambda: kubeadm().serve(SERVICE, NO_NETWORK, on="w1"),
        UNREACHABLE,
    ),
]

ROUTES = [
    healthy("pods on every node", with_pods, UNREACHABLE, KEY, ISSUERS, STALE),
    healthy("pods under kubespray", lambda: with_pods(kubespray()), UNREACHABLE, KEY, ISSUERS, STALE),
    healthy("pods without kube-proxy", lambda: with_pods().then(without_kube_proxy), UNREACHABLE),
    fault("pods are cut off, and their nodes are not", lambda: cut_off("w1 w2"), unreachable("w1 w2")),
    fault("pods are cut off without kube-proxy", lambda: cut_off().then(without_kube_proxy), unreachable()),
    fault("pods that are cut off hide their environment", lambda: cut_off(service=""), unreachable()),
    fault("pods miss one API server", lambda: cut_off(meets={CP2: DROPPED}), unreachable()),
    fault(
        "pods are cut off while an API server is down",
        lambda: cut_off().then(run_pod, "w2").stop("cp2", "apiserver"),
        error("api-server-down", "kube-apiserver", "cp2"),
        unreachable(),
    ),
    fault(
        "kube-proxy has written no rules",
        lambda: with_pods().running("w1", "kube-proxy", synced=False).serve(SERVICE, DROPPED, on="w1"),
        error("kube-proxy-not-synced", "kube-proxy", "w1", repairable=True),
        resembles=[UNREACHABLE],
    ),
    healthy(
        "the Service's rules were being written",
        lambda: with_pods().serve(SERVICE, REFUSED, on="w1", passing=True),
        UNREACHABLE,
    ),
    healthy("one pod is cut off, and another is not", lambda: cut_off().then(run_pod, "w1", "web/app"), UNREACHABLE),
    healthy("a sidecar stops its pod", lambda: cut_off(intercepted=True), UNREACHABLE),
    healthy("a policy denies all egress", lambda: cut_off().then(policy), UNREACHABLE),
    healthy(
        "a policy's own rule stops the pod", lambda: cut_off().then(policy).then(blocks, "w1", "cali-fw-1"), UNREACHABLE
    ),
    healthy(
        "a policy selects the pod by an expression, and allows another port",
        lambda: cut_off(labels={"tier": "web"}).then(
            policy,
            podSelector={"matchExpressions": [{"key": "tier", "operator": "In", "values": ["web"]}]},
            egress=[{"ports": [{"port": 53, "protocol": "UDP"}]}],
        ),
        UNREACHABLE,
    ),
    healthy(
        "Cilium's own policy is in the pod's namespace", lambda: cut_off().then(cilium_policy, "default"), UNREACHABLE
    ),
    healthy(
        "a global policy may stop a pod, and another workload's arrives",
        lambda: cut_off(suffix="b2x7k").then(global_policy).then(run_pod, "w2", "default/web", suffix="zq9wd"),
        UNREACHABLE,
    ),
    fault(
        "a global policy lets the same workload through on another node",
        lambda: cut_off(suffix="b2x7k").then(global_policy).then(run_pod, "w2", suffix="zq9wd"),
        unreachable(),
    ),
    fault(
        "a NetworkPolicy lets the same workload through on another node",
        lambda: cut_off(suffix="b2x7k").then(policy).then(run_pod, "w2", suffix="zq9wd"),
        unreachable(),
    ),
    fault(
        "CoreDNS is cut off under a global policy",
        lambda: cut_off(name="kube-system/coredns-66bc5c9577").then(global_policy),
        unreachable(),
    ),
    fault("the global policy is on ingress", lambda: cut_off().then(global_policy, "Ingress"), unreachable()),
    healthy("policies cannot be read from a worker", lambda: cut_off().limit("w1"), UNREACHABLE),
    fault(
        "a firewall stops pods on a worker that is alone in the run",
        lambda: cut_off().then(blocks, "w1").limit("w1"),
        unreachable(),
    ),
    fault(
        "a firewall stops pods that a policy selects too",
        lambda: cut_off().then(policy).then(blocks, "w1"),
        unreachable(),
    ),
    fault(
        "the policies are of other namespaces",
        lambda: cut_off().then(policy, "web").then(cilium_policy, "web"),
        unreachable(),
    ),
    fault("the policy is on ingress", lambda: cut_off().then(policy, policyTypes=["Ingress"]), unreachable()),
    fault(
        "the policy selects other pods",
        lambda: cut_off().then(policy, podSelector={"matchLabels": {"a": "b"}}),
        unreachable(),
    ),
    fault(
        "the policy allows the API", lambda: cut_off().then(policy, egress=[{"ports": [{"port": 6443}]}]), unreachable()
    ),
    fault(
        "a policy accounts for one pod and not for the other",
        lambda: cut_off().then(policy).then(run_pod, "w1", "web/app", meets=CUT_OFF),
        unreachable(),
    ),
    healthy(
        "most pods belong to a virtual cluster",
        lambda: kubeadm().then(run_pod, "w1", service="10.96.7.7:443", ca=pki.OTHER_CA.certificate),
        UNREACHABLE,
        STALE,
    ),
    fault(
        "no pod's network can be entered",
        lambda: kubeadm().answer("pods", lambda _, host, spec: {"error": "not permitted"} if host.name == "w1" else {}),
        unknown(UNREACHABLE, KUBERNETES, "w1"),
    ),
]


def key_error(hosts, **fields):
    return error(KEY, KEY_FILE, hosts, **{"repairable": True, **fields})


TOKENS = [
    fault(
        "one API server has a key pair of its own",
        lambda: with_pods().then(set_keys, "cp2", "second", "second"),
        key_error("cp1", found=key_id("first")[:12]),
        key_error("cp2", found=key_id("second")[:12]),
        resembles=[STALE],
    ),
    fault(
        "they differ, and publish no keys",
        lambda: kubeadm().then(set_keys, "cp1", serves="").then(set_keys, "cp2", "second", "second", serves=""),
        key_error("cp1"),
        key_error("cp2"),
    ),
    fault(
        "one signs with a key that none accepts",
        lambda: with_pods().then(set_keys, "cp2", "second"),
        key_error("cp1 cp2"),
    ),
    fault(
        "the right pair was copied, with no restart",
        lambda: with_pods().then(set_keys, "cp2", serves="second", changed=EDITED),
        key_error("cp2"),
    ),
    fault(
        "a key in use was taken out of a file",
        lambda: with_pods().then(set_keys, "cp2", accepts="second", serves="first", changed=EDITED),
        key_error("cp2"),
    ),
    healthy(
        "a rotation has added a key on one server",
        lambda: with_pods().then(set_keys, "cp1", accepts="first second"),
        KEY,
    ),
    healthy(
        "a rotation signs with the new key on one server",
        lambda: (
            with_pods().then(set_keys, "cp1", "second", "second first").then(set_keys, "cp2", "first", "first second")
        ),
        KEY,
        STALE,
    ),
    fault(
        "the key was replaced everywhere, and pods hold old tokens",
        lambda: with_pods().then(set_keys, "cp1 cp2", "second", "second"),
        error(STALE, ACCOUNT, NODES),
        resembles=[KEY],
    ),
    fault(
        "one API server has an issuer of its own",
        lambda: with_pods().flags("cp2", "apiserver", service_account_issuer=OTHER_ISSUER),
        error(ISSUERS, MANIFEST, "cp1", expected=f"{ISSUER}, {OTHER_ISSUER}"),
        error(ISSUERS, MANIFEST, "cp2", expected=f"{OTHER_ISSUER}, {ISSUER}"),
        resembles=[STALE],
    ),
    fault(
        "one API server has an audience of its own",
        lambda: with_pods().flags("cp2", "apiserver", api_audiences="vault"),
        error(ISSUERS, MANIFEST, "cp1", found=ISSUER),
        error(ISSUERS, MANIFEST, "cp2", found="vault"),
    ),
    healthy(
        "one API server has a further audience",
        lambda: with_pods().flags("cp2", "apiserver", api_audiences=f"vault,{ISSUER}"),
        ISSUERS,
    ),
    healthy(
        "a change of issuer is half way",
        lambda: (
            with_pods()
            .flags("cp1", "apiserver", service_account_issuer=f"{OTHER_ISSUER},{ISSUER}")
            .flags("cp2", "apiserver", service_account_issuer=f"{ISSUER},{OTHER_ISSUER}")
        ),
        ISSUERS,
    ),
    fault(
        "pods hold tokens of a former issuer",
        lambda: with_pods().then(run_pod, "w1", "a/b", issuer=OTHER_ISSUER),
        error(STALE, ACCOUNT, "w1"),
    ),
    fault(
        "a pod holds another CA",
        lambda: with_pods().then(run_pod, "w1", "a/b", ca=pki.OTHER_CA.certificate),
        error(STALE, ACCOUNT, "w1"),
    ),
    fault(
        "a pod holds the CA as it was before its renewal",
        lambda: with_pods().then(run_pod, "w2", "a/b", ca=pki.authority("kubernetes", days=(-400, -1)).certificate),
        error(STALE, ACCOUNT, "w2"),
    ),
    healthy(
        "a pod holds two CAs",
        lambda: kubeadm().then(run_pod, "w1", ca=pki.OTHER_CA.certificate + pki.CA.certificate),
        STALE,
    ),
]

ROWS = [*SERVICE_ROWS, *ROUTES, *TOKENS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def statuses(report):
    return {path["host"]: path["status"] for path in report["paths"] if path["client"] == "pods"}


def not_examined(report):
    return [host for gap in report["out_of_scope"] if gap["subject"].startswith("pods to") for host in gap["hosts"]]


def test_ok_comes_only_from_a_pod():
    report = cut_off().then(run_pod, "w2").then(run_pod, "cp2", "web/app", meets=CUT_OFF).then(policy, "web").verify()
    assert statuses(report) == {"w1": "refused", "w2": "ok"}
    assert sorted(not_examined(report)) == ["cp1", "cp2"]


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"key": "second"}, "unauthorized"), ({"issuer": OTHER_ISSUER}, "unauthorized"), ({"ca": ""}, "other-ca")],
    ids=["key", "issuer", "ca"],
)
def test_a_route_that_works_is_not_ok_with_credentials_that_fail(fields, status):
    cluster = kubeadm().then(set_keys, "cp1 cp2").then(run_pod, "w1", **fields).then(run_pod, "w2")
    assert statuses(cluster.verify()) == {"w1": status, "w2": "ok"}


@pytest.mark.parametrize(("other", "rules"), [("second", [KEY]), ("first second", []), ("first", [])])
def test_with_the_api_alone_only_servers_with_no_key_in_common_fail(other, rules, monkeypatch):
    replies = cycle({"keys": [{"kid": key_id(key)} for key in keys.split()]} for keys in ("first", other))
    usual = Api.request
    monkeypatch.setattr(
        Api, "request", lambda api, verb, path, body=None: next(replies) if "jwks" in path else usual(api, verb, path)
    )
    assert [finding["rule"] for finding in kubeadm().api_only().verify()["findings"]] == rules


def test_with_the_api_alone_keys_that_may_not_be_read_are_not_examined():
    report = kubeadm().fail("/openid/v1/jwks", 403).api_only().verify()
    assert report["findings"] == []
    assert any("jwks could not be read" in gap["reason"] for gap in report["out_of_scope"])


def test_many_nodes_that_are_cut_off_cost_the_api_no_more_than_one(monkeypatch):
    def lists(workers):
        cluster, paths = kubeadm(workers=workers).then(policy, podSelector={"matchLabels": {"a": "b"}}), []
        cluster.then(run_pod, " ".join(f"w{n + 1}" for n in range(workers)), meets=CUT_OFF)
        monkeypatch.setattr(Api, "_check", lambda _, path: paths.append(path))
        (finding,) = cluster.verify()["findings"]
        assert len(finding["hosts"]) == workers
        return sorted(paths)

    assert lists(9) == lists(1)


def with_pod_subnets(cluster):
    networking = {"podSubnet": "fd00:10::/56,10.244.0.0/16"}
    cluster.write_configmap("kubeadm-config", texts.kubeadm_config(ENDPOINT, networking=networking))


CAUSES = {
    "the node's rule": (
        lambda: cut_off().then(blocks, "w1").then(with_pod_subnets),
        "stops the connection, by the rule `iptables -A FORWARD -j REJECT`",
        "iptables -I FORWARD -s 10.244.0.0/16 -p tcp --dport 6443 -j ACCEPT",
    ),
    "a rule that is not proved": (
        lambda: cut_off().then(blocks, "w1", certain=False),
        "may be stopped on their node",
        None,
    ),
    "an API server's rule": (
        lambda: with_pods().serve(CP2, DROPPED, on="w1").then(blocks, "cp2", "INPUT", manager="firewalld"),
        "on cp2, the rule `iptables -A INPUT -j REJECT`",
        "firewall-cmd --add-port=6443/tcp && firewall-cmd --permanent --add-port=6443/tcp",
    ),
    "an API server's rule, which a masqueraded pod would pass": (
        lambda: cut_off(meets={CP2: DROPPED}).then(blocks, "cp2", "INPUT"),
        "may be stopped on cp2",
        None,
    ),
    "forwarding": (
        lambda: cut_off().set("w1", forwards=False),
        "net.ipv4.ip_forward is 0",
        "sysctl -w net.ipv4.ip_forward=1",
    ),
    "forwarding, on a control-plane node": (
        lambda: cut_off("cp1", {CP2: DROPPED}).set("cp1", forwards=False),
        "net.ipv4.ip_forward is 0",
        "sysctl -w net.ipv4.ip_forward=1",
    ),
    "the Service's rules": (lambda: cut_off(meets={SERVICE: REFUSED}), "the Service's address is what fails", None),
    "a trace that failed": (
        lambda: cut_off().answer("pod_route", lambda *_: {"error": "the pod has ended"}),
        "could not be traced: the pod has ended",
        None,
    ),
    "none": (cut_off, f"Their node reaches {CP1}, {CP2}, and they do not", None),
}


@pytest.mark.parametrize(("build", "words", "command"), CAUSES.values(), ids=CAUSES)
def test_a_cause_is_claimed_only_on_evidence(build, words, command):
    (finding,) = build().verify()["findings"]
    assert words in finding["cause"]
    assert [step["command"] for step in finding["steps"]][:1] == ([command] if command else [])


@pytest.mark.parametrize(
    "flags",
    [
        {"service_account_issuer": OTHER_ISSUER},
        {"api_audiences": "vault"},
        {"service_account_issuer": OTHER_ISSUER, "api_audiences": "vault"},
    ],
    ids=str,
)
def test_the_steps_for_issuers_leave_no_finding(flags, tmp_path):
    cluster, file = with_pods().flags("cp2", "apiserver", **flags), tmp_path / "manifest"
    for finding in cluster.verify()["findings"]:
        (host,) = finding["hosts"]
        file.write_text(cluster[host].text(MANIFEST))
        subprocess.run([*shlex.split(finding["steps"][0]["command"])[:-1], file], check=True)
        words = [word[2:].partition("=") for word in texts.load(file.read_text())["spec"]["containers"][0]["command"]]
        given = {
            name: ",".join(value for flag, _, value in words if flag == name) for name in (ISSUERS, "api-audiences")
        }
        cluster.flags(host, "apiserver", **{name: value for name, value in given.items() if value})
    assert cluster.verify()["findings"] == []
