"""Add-ons' copies of the address, on a real API server. The permutations are in tests/unit/checks/test_addons.py."""

import json
import time

import addons
import pytest
import yaml
from addons import container, installed, read_back, workload
from direct import job, judge_snapshots
from following import follow
from lab import faults
from lab.system import write

CALICO_FILE, ROUTER_FILE = "/etc/cni/net.d/calico-kubeconfig", "/var/lib/kube-router/kubeconfig"
VIP_FILE = "/etc/kubernetes/manifests/kube-vip.yaml"
RESTARTED = "kubectl.kubernetes.io/restartedAt"


def every_addon(address):
    return [*addons.cilium(address), *addons.calico(address), *addons.flannel(address), *addons.kube_router(address)]


def write_files(lab, address):
    host, port = address.split(":")
    write(lab.path("w1", CALICO_FILE), addons.kubeconfig(f"https://[{host}]:{port}", "token: abc"))
    write(lab.path("w2", ROUTER_FILE), addons.kubeconfig(f"https://{address}"))


def dead(lab):
    return f"{lab.lb_host}:{lab.reserve_port()}"


def failing(run):
    return sorted((one["rule"], one["subject"]) for one in run.findings() if one["severity"] != "warning")


def without_restarts(objects):
    """The objects less their restart marks, and the names of those that had one."""
    templates = {name: (spec or {}).get("template", {}).get("metadata", {}) for name, spec in objects.items()}
    return objects, {name for name, template in templates.items() if RESTARTED in template.pop("annotations", {})}


@pytest.fixture
def no_kube_proxy(light):
    saved = json.loads(light.kubectl("get", "-n", "kube-system", "daemonset/kube-proxy", "-o", "json"))
    light.kubectl("delete", "-n", "kube-system", "daemonset/kube-proxy")
    yield
    addons.apply(light, [{**saved, "metadata": {"name": "kube-proxy", "namespace": "kube-system"}}])


def test_right_values_raise_nothing(light):
    service = light.kubectl("get", "service/kubernetes", "-o", "jsonpath={.spec.clusterIP}").strip()
    servers = " ".join(f"https://{one}" for one in (light.api_server("cp1"), light.api_server("cp2"), "127.0.0.1:1"))
    objects = [
        *addons.cilium(light.endpoint, {"k8s-api-server-urls": servers}),
        *addons.calico(f"{service}:443"),
        *addons.flannel("kubernetes.default.svc"),
        *addons.kube_router(light.endpoint),
        *addons.konnectivity(f"{light.other_lb_host}:{light.open_port()}"),
    ]
    write_files(light, light.endpoint)
    write(light.path("w1", CALICO_FILE), addons.kubeconfig(f"https://[{service}]:443", "token: abc"))
    for node in light.control_plane:
        write(light.path(node, VIP_FILE), addons.kube_vip_pod(addons.kube_vip(light.lb_host, light.bind_port)))
    with installed(light, objects):
        run = job(light, "repair")
        assert (run.rc, run.changed) == (0, 0), run.output
        assert not [one for one in run.findings() if one["rule"].startswith(("addon", "kube-vip", "konn"))]
        working = {(path["client"], path["server"]) for path in run.report["paths"] if path["status"] == "ok"}
        assert {
            ("cilium", f"https://{light.api_server('cp2')}"),
            ("kube-router", f"https://{light.endpoint}"),
        } <= working
        # Workers alone cannot ask which address is the Service's.
        assert job(light, "verify", limit=["w1", "w2"]).rc == 0


def test_pods_that_are_older_than_an_edit_of_their_address(light):
    def set_started(when):
        status = {"containerStatuses": [{"name": "calico-node", "state": {"running": {"startedAt": when}}}]}
        patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
        light.kubectl("patch", "-n", "kube-system", "pod/calico-node-w1", *patch)

    def edit(data):
        time.sleep(1)  # The API keeps whole seconds.
        light.kubectl("patch", "-n", "kube-system", "cm/kubernetes-services-endpoint", "-p", json.dumps({"data": data}))

    def warned():
        return [one["subject"] for one in job(light, "verify").findings("addon-not-restarted", "warning")]

    objects = addons.calico(light.endpoint)
    with installed(light, [*addons.pods(objects, "w1"), *objects]):
        set_started("2020-01-01T00:00:00Z")
        edit({"NOTE": "another key, from another writer"})
        assert warned() == []
        edit(addons.service_env(dead(light)))
        edit(addons.service_env(light.endpoint))
        assert warned() == ["DaemonSet/kube-system/calico-node"]


def test_stale_copies_are_named_repaired_and_rolled_back(light):
    with installed(light, every_addon(light.endpoint)):
        right = read_back(light, every_addon(light.endpoint))
    old = f"{light.lb_host}:{light.open_port()}"
    objects = every_addon(old)
    write_files(light, old)
    with installed(light, objects):
        before, run = read_back(light, objects), job(light, "verify")
        subjects = [f"{one['kind']}/kube-system/{one['metadata']['name']}" for one in objects]
        subjects = [one for one in subjects if not one.endswith(("cilium-config", "calico-node"))]
        subjects += [str(light.path("w1", CALICO_FILE)), str(light.path("w2", ROUTER_FILE))]
        assert failing(run) == sorted(("addon-server", subject) for subject in subjects)
        later = judge_snapshots(light.directory, [run.report_dir / "snapshot.json"])
        assert later.findings() == run.findings()

        run = job(light, "repair")
        assert run.rc == 0, run.output
        assert without_restarts(read_back(light, objects)) == (right, {"calico-node"})
        assert light.path("w2", ROUTER_FILE).read_text() == addons.kubeconfig(f"https://{light.endpoint}")
        assert light.path("w1", CALICO_FILE).read_text() == addons.kubeconfig(f"https://{light.endpoint}", "token: abc")

        run = job(light, "rollback")
        assert not run.report["error"], run.output
        assert without_restarts(read_back(light, objects))[0] == before


def test_migrate_takes_the_addons_along(light):
    objects, new = every_addon(light.endpoint), f"{light.other_lb_host}:{light.open_port()}"
    tunnel_port = light.open_port()
    objects += addons.konnectivity(f"{light.lb_host}:{tunnel_port}")
    with installed(light, objects):
        run = job(light, "migrate", {"apiwire_endpoint": new})
        assert run.rc == 0, run.output
        assert light.lb_host not in json.dumps(read_back(light, objects))


def test_only_the_dead_members_of_a_list_are_replaced(light):
    kept = f"https://{light.api_server('cp1')}"
    objects = addons.cilium(config={"k8s-api-server-urls": f"https://{dead(light)} {kept} https://{dead(light)}"})
    with installed(light, objects):
        assert job(light, "repair").rc == 0
        after, restarted = without_restarts(read_back(light, objects))
    assert after["cilium-config"]["k8s-api-server-urls"] == f"https://{light.endpoint} {kept}"
    assert restarted == {"cilium", "cilium-operator"}


def test_kube_router_is_restarted_when_the_kube_proxy_configmap_that_it_mounts_is_repaired(light):
    main = container("kube-router", "--kubeconfig=/var/lib/kube-router/kubeconfig")
    objects = [workload("DaemonSet", "kube-router", main, volumes=[{"name": "c", "configMap": {"name": "kube-proxy"}}])]
    faults.kube_proxy_on_first_node(light)
    with installed(light, objects):
        assert job(light, "repair").rc == 0
        assert without_restarts(read_back(light, objects))[1] == {"kube-router"}


def test_a_network_that_replaces_kube_proxy_needs_an_address_of_its_own(light, no_kube_proxy):
    objects = [*addons.cilium(metadata=addons.HELM), *addons.calico(FELIX_BPFENABLED="true")]
    with installed(light, objects):
        cilium, calico = job(light, "verify").findings("addon-depends-on-itself", "error")
        assert cilium["subject"] == "DaemonSet/kube-system/cilium"
        assert f"k8sServiceHost={light.lb_host}" in cilium["steps"][-1]["text"]
        follow(light, cilium)
        follow(light, calico)
        after = read_back(light, objects)
        assert job(light, "verify").findings("addon-depends-on-itself") == []
    assert after["kubernetes-services-endpoint"] == addons.service_env(light.endpoint)
    # The agent and its three init containers, and the operator.
    assert [json.dumps(after[name]).count(light.lb_host) for name in ("cilium", "cilium-operator")] == [4, 1]


def test_kube_vip_must_announce_the_endpoint_and_not_need_it(light):
    """Neither has a host alias, and only cp2 has the name `kubernetes` in /etc/hosts."""
    for node, address in (("cp1", light.lb_host), ("cp2", light.other_lb_host)):
        pod = addons.kube_vip_pod(addons.kube_vip(address, light.bind_port), alias=False)
        write(light.path(node, VIP_FILE), yaml.safe_dump(yaml.safe_load(pod)))
    write(light.path("cp2", "/etc/hosts"), "127.0.0.1 localhost kubernetes\n")
    run = job(light, "repair")
    (wrong,) = run.findings("kube-vip-address", "error")
    assert (wrong["hosts"], wrong["found"], run.changed) == (["cp2"], light.other_lb_host, 0)
    (loop,) = run.findings("addon-depends-on-itself")
    assert (loop["severity"], loop["hosts"]) == ("warning", ["cp1"])
    follow(light, wrong)
    assert job(light, "verify").findings("kube-vip-address") == []


def test_a_konnectivity_agent_moves_only_to_where_its_server_answers(light):
    port = light.reserve_port()
    objects = addons.konnectivity(f"127.0.0.9:{port}")
    with installed(light, objects):
        run = job(light, "repair")
        (finding,) = run.findings("konnectivity-server", "error")
        assert (finding["hosts"], finding["repairable"], run.changed) == (light.nodes, False, 0)
        # Like the konnectivity server, this answers with the API server's certificate.
        light.open_port(port)
        assert job(light, "repair").rc == 0
        assert f"--proxy-server-host={light.lb_host}" in json.dumps(read_back(light, objects))


def test_an_extra_location_is_repaired_and_a_masked_one_is_unknown(light):
    wrong = dead(light)
    objects = [
        addons.configmap("agent", {"api": f"https://{wrong}", "token": "abc"}),
        workload("Deployment", "agent", container("main", "--level=2")),
        workload("DaemonSet", "shipper", container("main", API_HOST=light.lb_host, API_PORT=wrong.split(":")[1])),
    ]
    in_map = {"kind": "ConfigMap", "namespace": "kube-system", "name": "agent"}
    host, port = (f"env[?ends_with(name, '_{part}')].value" for part in ("HOST", "PORT"))
    locations = [
        {**in_map, "server": "api", "restart": "Deployment/agent"},
        {"kind": "DaemonSet", "name": "shipper", "host": host, "port": port},
        {**in_map, "server": "token"},
    ]
    with installed(light, objects):
        run = job(light, "repair", {"apiwire_extra_locations": locations})
        after, restarted = without_restarts(read_back(light, objects))
    assert wrong.split(":")[1] not in json.dumps(after)
    assert {change["subject"] for change in run.report["changes"]} == {
        "ConfigMap/kube-system/agent",
        "DaemonSet/kube-system/shipper",
    }
    assert restarted == {"agent"}
    (masked,) = run.findings("addon-unreadable", "unknown")
    assert "masked" in masked["cause"]
