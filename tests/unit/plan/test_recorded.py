"""The plan against what kubespray and kubeadm really produce.

kubespray.jsonl: kubespray 46dbdd39's defaults and templates, evaluated on made-up inventories and passed to kubeadm
1.34.3. `wrong` marks a result that cannot work. kubeadm.jsonl: the init phases of four releases; null is a refusal.
"""

import json
from pathlib import Path

import jinja2
import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import parse_server
from ansible_collections.apiwire.k8s.plugins.plugin_utils._plan.plan import endpoint_plan

# The variable that corrects each inventory on which kubespray fails.
CULPRITS = {
    "old-groups-hyphenated-cluster": "k8s_cluster",
    "lb-domain-uppercase": "apiserver_loadbalancer_domain_name",
    "local-lb-port-8443": "loadbalancer_apiserver_port",
    "both-no-domain-443": "loadbalancer_apiserver_localhost",
    "both-no-domain-6443": "loadbalancer_apiserver_localhost",
    "bind-ipv4-wildcard": "kube_apiserver_bind_address",
    "bind-own-ip-local-port-8443": "loadbalancer_apiserver_port",
    "bind-own-ip-worker-first": "kube_apiserver_bind_address",
    "artifact-uses-ansible-host": "kubeconfig_localhost_ansible_host",
    "ipv6-only-lb-address": "apiserver_loadbalancer_domain_name",
    "dual-stack-lb-full-ipv6-address": "apiserver_loadbalancer_domain_name",
    "vip-lb-port-443": "loadbalancer_apiserver",
    "vip-bind-own-ip": "kube_apiserver_bind_address",
    "supplementary-comma-string": "supplementary_addresses_in_ssl_keys",
}


def cases(name):
    lines = (Path(__file__).parent / "data" / f"{name}.jsonl").read_text().splitlines()
    return [pytest.param(case, id=case["id"]) for case in map(json.loads, lines)]


def errors(plan):
    return [problem for problem in plan["problems"] if problem["severity"] == "error"]


@pytest.mark.parametrize("case", cases("kubespray"))
def test_kubespray(case):
    merged = {host: case["vars"] | own for host, own in case["hostvars"].items()}
    hostvars = {host: json.loads(jinja2.Template(json.dumps(own)).render(own)) for host, own in merged.items()}
    plan = endpoint_plan(hostvars, case["groups"], installer="kubespray", kubernetes_version="1.34")
    assert json.loads(json.dumps(plan)) == plan
    if "wrong" in case:
        culprit = CULPRITS[case["id"]]
        assert any(error["variable"] == culprit and culprit in error["message"] for error in errors(plan))
        return
    assert errors(plan) == []
    assert plan["control_plane_endpoint"] == case["endpoint"]
    assert plan["kube_proxy_server"] == case["kube_proxy"]
    assert {host: entry["servers"] for host, entry in plan["hosts"].items()} == case["servers"]
    for host, names in case["sans"].items():
        assert sorted(plan["hosts"][host]["cert_sans"]) == sorted(names)
    assert plan["cert_sans"] == next(iter(plan["hosts"].values()))["cert_sans"]


def configuration(given, version):
    def pick(*keys):
        return {key: given[key] for key in keys if key in given}

    api = {"apiVersion": f"kubeadm.k8s.io/{'v1beta3' if version < '1.31' else 'v1beta4'}"}
    init = {"nodeRegistration": {"name": given["nodeName"]}, "localAPIEndpoint": pick("advertiseAddress", "bindPort")}
    cluster = {"networking": pick("serviceSubnet", "dnsDomain"), "apiServer": pick("certSANs")}
    return [
        api | init | {"kind": "InitConfiguration"},
        api | cluster | pick("controlPlaneEndpoint") | {"kind": "ClusterConfiguration", "kubernetesVersion": version},
    ]


@pytest.mark.parametrize("form", [list, yaml.safe_dump_all], ids=["documents", "text"])
@pytest.mark.parametrize("case", cases("kubeadm"))
def test_kubeadm(case, form):
    for version, result in case["results"].items():
        hostvars = {"cp1": {"apiwire_kubeadm_config": form(configuration(case["input"], version))}}
        plan = endpoint_plan(hostvars, {"all": ["cp1"]})
        if result is None:
            key = "certSANs" if "certSANs" in case["input"] else "controlPlaneEndpoint"
            assert [error["variable"] for error in errors(plan)] == [f"{key} in apiwire_kubeadm_config"]
            continue
        assert errors(plan) == []
        servers = {client: parse_server(server).url for client, server in result["servers"].items()}
        assert plan["hosts"]["cp1"]["servers"] == servers
        assert f"https://{plan['control_plane_endpoint']}" == servers["admin"]
        if result["kube_proxy"]:
            assert plan["kube_proxy_server"] == parse_server(result["kube_proxy"]).url
        assert sorted(plan["hosts"]["cp1"]["cert_sans"]) == sorted(result["sans"])
