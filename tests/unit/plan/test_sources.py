"""Our own variables, kubeadm configurations, kubespray's releases, and kops and Pharos files."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.model import PROBLEM_IDS
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.registry import read_declared
from ansible_collections.apiwire.k8s.plugins.plugin_utils._plan.plan import endpoint_plan
from lab.collection import CHECKOUT

KOPS = (Path(__file__).parent / "data/kops.yaml").read_text()
PHAROS = (Path(__file__).parent / "data/pharos.yml").read_text()
GROUPS = {"kube_control_plane": ["cp1", "cp2"], "kube_node": ["w1"]}
HOSTS = {name: {"ip": f"192.0.2.{n}", "ansible_hostname": name} for name, n in (("cp1", 11), ("cp2", 12), ("w1", 21))}
BALANCER = {"loadbalancer_apiserver": {"address": "192.0.2.100", "port": 443}}
CLUSTER = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "controlPlaneEndpoint": "lb:443"}


def plan_of(variables, **options):
    return endpoint_plan(HOSTS, GROUPS, overrides=variables, **{"kubernetes_version": "1.34", **options})


def problems(plan):
    return {problem["rule"]: problem["severity"] for problem in plan["problems"]}


def test_our_own_variables_alone():
    hostvars = {
        "w": {"apiwire_role": "worker"},
        "bastion": {},
        "cp": {"apiwire_role": "control_plane", "apiwire_node_address": "2001:DB8::11", "apiwire_node_name": "CP"},
    }
    variables = {
        "apiwire_endpoint": "[2001:db8::100]:8443",
        "apiwire_external_endpoints": "k8s.example.test:443, 203.0.113.5",
        "apiwire_service_subnet": "2001:db8:5::/112,10.96.0.0/12",
    }
    plan = endpoint_plan(hostvars, {}, overrides=variables, kubernetes_version="1.32")
    assert plan["problems"] == []
    assert (plan["lb_port"], plan["kube_proxy_server"]) == (8443, "https://[2001:db8::100]:8443")
    assert plan["external_endpoints"] == ["k8s.example.test:443", "203.0.113.5:8443"]
    assert list(plan["hosts"]) == ["cp", "w"]
    assert plan["hosts"]["cp"]["servers"]["kubelet"] == "https://[2001:db8::100]:8443"
    assert plan["hosts"]["cp"]["servers"]["scheduler"] == "https://[2001:db8::11]:6443"
    assert {"cp", "2001:db8:5::1", "k8s.example.test", "203.0.113.5"} <= set(plan["hosts"]["cp"]["cert_sans"])


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({"apiwire_endpoint": "lb:443"}, {}, {}),
        ({}, {}, {"installer-unknown": "error"}),
        ({}, {"installer": "kubeadm"}, {"endpoint-missing": "error", "single-point-of-failure": "warning"}),
        ({"apiwire_endpoint": "lb"}, {}, {"endpoint-without-port": "warning"}),
        ({"apiwire_endpoint": "lb:443"}, {"kubernetes_version": None}, {"kubernetes-version-unknown": "warning"}),
        ({"apiwire_endpoint": "192.0.2.11:6443"}, {}, {"single-point-of-failure": "warning"}),
        ({"apiwire_endpoint": "192.0.2.300:443"}, {}, {"endpoint-ambiguous": "warning"}),
        ({"apiwire_endpoint": "lb:443", "ip": "192.0.2.11"}, {}, {"duplicate-address": "error"}),
        ({"apiwire_endpoint": "lb:443", "ip": ""}, {}, {"node-address-unknown": "error"}),
        ({"apiwire_endpoint": "lb:443", "ansible_hostname": ""}, {}, {"facts-missing": "warning"}),
        (
            {"apiwire_endpoint": "lb:443", "apiwire_external_endpoints": "lb"},
            {},
            {"external-endpoint-inside": "warning"},
        ),
        ({"apiwire_endpoint": "lb:443", **BALANCER}, {}, {"endpoint-overridden": "warning"}),
        ({"apiwire_endpoint": "192.0.2.100", **BALANCER}, {}, {}),
        ({"apiwire_kops_manifest": None, "apiwire_kubeadm_config": "", **BALANCER}, {}, {}),
        ({"loadbalancer_apiserver": {"address": "lb", "port": None}}, {}, {"variable-unreadable": "error"}),
        ({"loadbalancer_apiserver": "lb:443"}, {}, {"variable-unreadable": "error"}),
        ({"loadbalancer_apiserver_type": "envoy"}, {}, {"local-proxy-type": "error"}),
        ({"loadbalancer_apiserver_type": "envoy", **BALANCER}, {}, {}),
        ({"group_names": ["kube_control_plane"], **BALANCER}, {}, {"group-variables-not-loaded": "warning"}),
        (BALANCER, {"installer_version": "2.29"}, {"name-not-provided": "warning"}),
        (BALANCER, {"installer_version": "v2.6.0"}, {"installer-too-old": "error"}),
    ],
)
def test_problems(variables, options, expected):
    assert problems(plan_of(variables, **options)) == expected


@pytest.mark.parametrize(
    "variables", [{"apiwire_endpoint": "lb:x"}, {"apiwire_endpoint": "0.0.0.0"}, {"apiwire_installer": "k3s"}]
)
def test_a_malformed_variable_of_ours_raises(variables):
    with pytest.raises(InputError, match=next(iter(variables))):
        plan_of(variables)


@pytest.mark.parametrize(
    ("release", "variables", "endpoint", "scheduler"),
    [
        ("2.28", BALANCER, "lb-apiserver.kubernetes.local:443", "https://lb-apiserver.kubernetes.local:443"),
        ("2.30", BALANCER, "192.0.2.100:443", "https://192.0.2.100:443"),
        ("2.31", BALANCER, "192.0.2.100:443", "https://192.0.2.12:6443"),
        ("2.27", {"kube_apiserver_bind_address": "0.0.0.0"}, "192.0.2.11:6443", "https://127.0.0.1:6443"),
    ],
)
def test_kubespray_releases(release, variables, endpoint, scheduler):
    plan = plan_of(variables, installer="kubespray", installer_version=release)
    assert (problems(plan), plan["control_plane_endpoint"]) == ({}, endpoint)
    assert plan["hosts"]["cp2"]["servers"]["scheduler"] == scheduler


def test_each_node_may_have_its_own_kubeadm_configuration():
    def document(kind, **fields):
        return {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": f"{kind}Configuration", **fields}

    second = {"localAPIEndpoint": {"advertiseAddress": "192.0.2.12", "bindPort": 7443}}
    configs = {
        "cp1": [CLUSTER, document("Init", localAPIEndpoint={"advertiseAddress": "192.0.2.11"}, skipPhases=["addon"])],
        "cp2": document("Join", controlPlane=second),
        "w1": document("Join"),
    }
    hostvars = {host: {"apiwire_kubeadm_config": config, "ansible_hostname": host} for host, config in configs.items()}
    plan = endpoint_plan(hostvars, {}, kubernetes_version="1.34")
    assert (plan["problems"], plan["kube_proxy_server"]) == ([], None)
    kubelets = [entry["servers"]["kubelet"] for entry in plan["hosts"].values()]
    assert kubelets == ["https://192.0.2.11:6443", "https://192.0.2.12:7443", "https://lb:443"]


@pytest.mark.parametrize("variable", ["apiwire_kubeadm_config", "apiwire_kops_manifest", "apiwire_pharos_config"])
@pytest.mark.parametrize(
    "text", ["files/cluster.yml", "token: [hunter2", "\0", "{{ lookup('file', nowhere) }}", "- " * 5000]
)
def test_an_unreadable_file_is_an_error_that_quotes_nothing(variable, text):
    plan = plan_of({variable: text})
    assert [(problem["rule"], problem["variable"]) for problem in plan["problems"]] == [
        ("variable-unreadable", variable)
    ]
    assert plan["control_plane_endpoint"] is None
    assert "hunter2" not in json.dumps(plan)


@pytest.mark.parametrize(
    ("variable", "value", "field"),
    [
        ("apiwire_kubeadm_config", CLUSTER | {"apiServer": "lb"}, "apiServer"),
        ("apiwire_kubeadm_config", CLUSTER | {"controlPlaneEndpoint": ["lb"]}, "controlPlaneEndpoint"),
        ("apiwire_kubeadm_config", CLUSTER | {"apiVersion": "kubeadm.k8s.io/v1beta2"}, "apiVersion"),
        ("apiwire_kubeadm_config", CLUSTER | {"apiServer": {"extraArgs": [None]}}, "apiServer.extraArgs"),
        ("apiwire_kubeadm_config", [CLUSTER, CLUSTER], "ClusterConfiguration"),
        ("apiwire_kops_manifest", yaml.safe_dump(next(yaml.safe_load_all(KOPS)) | {"spec": {"api": 1}}), "spec.api"),
        ("apiwire_pharos_config", {"hosts": [{"role": "master", "address": ["a"]}]}, "hosts[0].address"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_malformed_field_is_named_with_its_variable(variable, value, field):
    messages = {problem["rule"]: problem["message"] for problem in plan_of({variable: value})["problems"]}
    assert variable in messages["variable-unreadable"] and field in messages["variable-unreadable"]


@pytest.mark.parametrize(("variable", "text"), [("apiwire_kops_manifest", KOPS), ("apiwire_pharos_config", PHAROS)])
def test_the_way_a_file_is_saved_changes_nothing(variable, text):
    documents = list(yaml.safe_load_all(text))
    forms = ["\ufeff" + text.replace("\n", "\r\n"), json.dumps(documents[0]), documents[0], documents]
    assert all(plan_of({variable: form}) == plan_of({variable: text}) for form in forms)


def kops(version="v1alpha2", **spec):
    manifest = {"apiVersion": f"kops.k8s.io/{version}", "kind": "Cluster", "metadata": {"name": "c.test"}, "spec": spec}
    return {"apiwire_kops_manifest": manifest}


def test_kops():
    hostvars = {
        "i-2": {"ec2_tags": {"k8s.io/role/node": "1"}},
        "i-1": {"ec2_tags": {"k8s.io/role/control-plane": "1"}},
        "i-3": {"ec2_tags": {"k8s.io/role/bastion": "1"}},
    }
    plan = endpoint_plan(hostvars, {}, overrides={"apiwire_kops_manifest": KOPS})
    assert (plan["installer"], plan["problems"], plan["lb_port"]) == ("kops", [], None)
    assert plan["control_plane_endpoint"] == "api.internal.prod.example.test:443"
    assert plan["installer_endpoint"] == "api.prod.example.test:443"
    assert list(plan["hosts"]) == ["i-1", "i-2"]
    assert plan["hosts"]["i-2"]["servers"] == {"kubelet": plan["kube_proxy_server"]}
    assert plan["hosts"]["i-1"]["servers"]["kube_proxy"] == "https://127.0.0.1:443"
    assert sorted(name for name in plan["hosts"]["i-1"]["cert_sans"] if not name.startswith("kubernetes")) == [
        "100.64.0.1",
        "127.0.0.1",
        "api.internal.prod.example.test",
        "api.prod.example.test",
        "tunnel.example.test",
    ]


@pytest.mark.parametrize(
    ("variables", "dials", "lb_port", "expected"),
    [
        (kops(masterPublicName="k8s.test"), "k8s.test:443", None, {}),
        (kops("v1alpha3", api={"publicName": "k8s.test"}), "k8s.test:443", None, {}),
        (kops(api={"publicName": "k8s.test"}), "api.c.test:443", None, {"setting-ignored": "warning"}),
        (kops(masterInternalName="inside.test"), "api.c.test:443", None, {"setting-ignored": "warning"}),
        (kops(api={"loadBalancer": {"useForInternalApi": True}}), "api.c.test:443", 443, {}),
        (kops(api={"loadBalancer": {"class": "Network", "sslCertificate": "arn"}}), "api.c.test:8443", None, {}),
        (kops() | {"apiwire_endpoint": "lb:443"}, "api.c.test:443", None, {"endpoint-fixed": "error"}),
        (kops() | {"apiwire_external_endpoints": "t.test"}, "api.c.test:443", None, {"name-not-in-installer": "error"}),
        (kops(additionalSans=["t.test"]) | {"apiwire_external_endpoints": "t.test"}, "api.c.test:443", None, {}),
    ],
)
def test_kops_needs_no_inventory(variables, dials, lb_port, expected):
    plan = endpoint_plan({}, {}, overrides=variables)
    assert (plan["installer_endpoint"], plan["lb_port"], problems(plan)) == (dials, lb_port, expected)
    assert plan["control_plane_endpoint"] == "api.internal.c.test:443"


def test_pharos():
    hostvars = {"m2": {"ansible_host": "203.0.113.12", "ansible_tun0": {"ipv4": {"address": "10.8.0.12"}}}}
    plan = endpoint_plan(hostvars, {}, overrides={"apiwire_pharos_config": PHAROS})
    assert (plan["installer"], plan["problems"], plan["lb_port"]) == ("pharos", [], None)
    assert (plan["control_plane_endpoint"], plan["local_proxy_port"]) == ("localhost:6443", 6443)
    assert plan["external_endpoints"] == [plan["installer_endpoint"]] == ["k8s.example.test:6443"]
    assert {host: entry["servers"]["kubelet"] for host, entry in plan["hosts"].items()} == dict.fromkeys(
        ["203.0.113.11", "m2", "203.0.113.21"], "https://localhost:6443"
    )
    assert plan["hosts"]["m2"]["servers"]["scheduler"] == "https://10.8.0.12:6443"
    names = set(plan["hosts"]["m2"]["cert_sans"])
    assert {"localhost", "172.31.0.1", "203.0.113.12", "10.8.0.12", "k8s.example.test"} <= names
    assert "203.0.113.11" not in names


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("k8s.example.test", "k8s.example.test:443", "san-rejected"),
        ("10.8.0.11", "m1.vpn.test", "kubeadm-config-rejected"),
        ("private_address: 10.8.0.11", "private_interface: tun0", "node-address-unknown"),
        ("role: master", "role: worker", "variable-unreadable"),
    ],
)
def test_pharos_errors(old, new, rule):
    text = PHAROS.replace("private_interface: tun0", "user: admin").replace(old, new)
    assert problems(endpoint_plan({}, {}, overrides={"apiwire_pharos_config": text})) == {rule: "error"}


def test_a_running_cluster_is_not_held_to_defaults():
    assert read_declared({"loadbalancer_apiserver_port": 6443}).local_proxy_port is None
    assert read_declared({"loadbalancer_apiserver_port": 6443}, "kubespray").local_proxy_port == 6443
    assert read_declared({"apiwire_endpoint": "lb"}).endpoint == "lb"


def test_an_owner_is_declared_as_plain_data():
    declared = asdict(read_declared({"apiwire_kops_manifest": KOPS}))
    assert json.loads(json.dumps(declared)) == declared
    assert declared["owner"]["names_setting"] == "spec.additionalSans"


def test_the_listed_problems_are_exactly_those_that_the_code_reports():
    code = CHECKOUT / "plugins/plugin_utils"
    source = "".join(path.read_text() for path in [code / "_plan/plan.py", *code.glob("_installers/*.py")])
    rules = set(re.findall(r'(?:error|warning)\)?\(\s*"([a-z0-9-]+)"', source))
    assert set(PROBLEM_IDS) == rules


@pytest.mark.parametrize("written", ["api.example.test:", "192.0.2.100:", "[2001:db8::1]:"])
def test_an_empty_port_is_a_missing_port(written):
    config = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "controlPlaneEndpoint": written}
    host = {"apiwire_kubeadm_config": config, "apiwire_role": "control_plane", "ip": "192.0.2.11"}
    host |= {"apiwire_node_address": "192.0.2.11", "apiwire_node_name": "cp1"}
    plan = endpoint_plan({"cp1": host}, {"all": ["cp1"]}, kubernetes_version="1.34")
    assert (plan["control_plane_endpoint"], problems(plan)) == (f"{written}6443", {"endpoint-without-port": "warning"})


def test_nodes_that_join_get_the_first_nodes_own_names():
    hostvars = {
        host: {"ip": f"192.0.2.1{host[-1]}", "ansible_hostname": host, "kube_override_hostname": f"{host}.node.test"}
        for host in ("cp1", "cp2", "cp3")
    }
    hostvars["cp1"]["supplementary_addresses_in_ssl_keys"] = ["first.example.test"]
    plan = endpoint_plan(hostvars, {"kube_control_plane": list(hostvars)}, installer="kubespray")
    own = {
        host: {name for name in entry["cert_sans"] if name.endswith(".test")} for host, entry in plan["hosts"].items()
    }
    first = {"cp1.node.test", "first.example.test"}
    assert own == {"cp1": first, "cp2": {*first, "cp2.node.test"}, "cp3": {*first, "cp3.node.test"}}
