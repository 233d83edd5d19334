"""Add-ons' copies of the address, on a real API server."""

import json
import time
from dataclasses import replace

import addons
import pytest
from addons import container, installed, read_back, workload
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.snapshot import dump_snapshot, load_snapshot
from direct import job, judge_snapshots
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


def without_restarts(held):
    """The objects less their restart marks, and the names of those that had one."""
    templates = {name: (one or {}).get("template", {}).get("metadata", {}) for name, one in held.items()}
    return held, {name for name, template in templates.items() if RESTARTED in template.pop("annotations", {})}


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
        dialled = {(path["client"], path["server"]) for path in run.report["paths"] if path["status"] == "ok"}
        assert {
            ("cilium", f"https://{light.api_server('cp2')}"),
            ("kube-router", f"https://{light.endpoint}"),
        } <= dialled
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
        set_started(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
        assert warned() == []


def test_stale_copies_are_named_mended_and_rolled_back(light):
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


def test_what_helm_owns_gets_the_lasting_setting_and_a_patch_only_on_request(light):
    objects = addons.cilium(dead(light), metadata=addons.HELM)
    with installed(light, objects):
        before, run = read_back(light, objects), job(light, "repair")
        assert (run.rc, read_back(light, objects)) == (2, before)
        setting = f"k8sServiceHost={light.lb_host},k8sServicePort={light.lb_port}"
        assert f"{setting} in the values of Helm release kube-system/cilium" in run.findings("addon-server")[0]["fix"]
        assert "apiwire_also_repair=addon-server" in run.report["next"]

        assert job(light, "repair", {"apiwire_also_repair": "addon-server"}).rc == 0
        assert json.dumps(read_back(light, objects)).count(f'"{light.lb_port}"') == 4


def test_only_the_dead_members_of_a_list_are_replaced(light):
    kept = f"https://{light.api_server('cp1')}"
    objects = addons.cilium(config={"k8s-api-server-urls": f"https://{dead(light)} {kept} https://{dead(light)}"})
    with installed(light, objects):
        assert job(light, "repair").rc == 0
        held, restarted = without_restarts(read_back(light, objects))
    assert held["cilium-config"]["k8s-api-server-urls"] == f"https://{light.endpoint} {kept}"
    assert restarted == {"cilium", "cilium-operator"}


def test_nothing_is_written_without_every_node_or_where_no_pod_would_load_it(light):
    on_delete = addons.flannel(dead(light), spec={"updateStrategy": {"type": "OnDelete"}})
    objects = [*on_delete, *addons.calico(dead(light))]
    with installed(light, objects):
        before, run = read_back(light, objects), job(light, "repair", limit=["cp1", "cp2", "w1"])
        assert read_back(light, objects) == before
    calico, flannel = run.findings("addon-server")
    assert "could not be asked (w2)" in calico["fix"]
    assert "OnDelete" in flannel["fix"]


def test_kube_router_is_restarted_when_the_kube_proxy_configmap_that_it_mounts_is_mended(light):
    main = container("kube-router", "--kubeconfig=/var/lib/kube-router/kubeconfig")
    objects = [workload("DaemonSet", "kube-router", main, volumes=[{"name": "c", "configMap": {"name": "kube-proxy"}}])]
    faults.kube_proxy_on_first_node(light)
    with installed(light, objects):
        assert job(light, "repair").rc == 0
        assert without_restarts(read_back(light, objects))[1] == {"kube-router"}


def test_a_network_that_stands_in_for_kube_proxy_needs_an_address_of_its_own(light, request):
    router = workload("DaemonSet", "kube-router", container("kube-router", "--run-router=true"))
    objects = [*addons.cilium(), *addons.calico(FELIX_BPFENABLED="true"), router]
    with installed(light, objects):
        assert not job(light, "verify").findings("addon-depends-on-itself")
        request.getfixturevalue("no_kube_proxy")
        found = job(light, "verify").findings("addon-depends-on-itself", "error")
        assert [one["subject"].rpartition("/")[2] for one in found] == ["cilium", "calico-node", "kube-router"]
        assert f"k8sServiceHost={light.lb_host}" in found[0]["fix"]

        router["spec"]["template"]["spec"]["containers"][0]["args"].append("--run-service-proxy=false")
        addons.apply(light, [*addons.cilium(light.endpoint), *addons.calico(), router])
        assert not job(light, "verify").findings("addon-depends-on-itself")


def test_kube_vip_must_announce_the_endpoint_and_not_need_it(light):
    right = addons.kube_vip(light.lb_host, light.bind_port)
    write(light.path("cp1", VIP_FILE), addons.kube_vip_pod(right, alias=False))
    write(light.path("cp2", VIP_FILE), addons.kube_vip_pod(addons.kube_vip(light.other_lb_host, light.bind_port)))
    looping = addons.kube_vip(light.lb_host, light.bind_port, **addons.service_env(light.endpoint))
    with installed(light, [workload("DaemonSet", "kube-vip-ds", looping)]):
        run = job(light, "repair")
    (wrong,) = run.findings("kube-vip-address", "error")
    assert (wrong["hosts"], wrong["found"], run.changed) == (["cp2"], light.other_lb_host, 0)
    assert run.findings("addon-depends-on-itself", "warning")[0]["hosts"] == ["cp1"]
    assert run.findings("addon-depends-on-itself", "error")[0]["subject"] == "DaemonSet/kube-system/kube-vip-ds"


def test_kube_vip_is_judged_by_each_address_of_a_pair_and_by_the_name_that_it_dials(light):
    def findings(addresses, **pod):
        for node in light.control_plane:
            main = addons.kube_vip(addresses, light.bind_port)
            write(light.path(node, VIP_FILE), addons.kube_vip_pod(main, **pod))
        return sorted({(one["rule"], one["severity"]) for one in job(light, "verify").findings()})

    assert findings(f"2001:db8::1,{light.lb_host}") == findings(f"{light.lb_host},2001:db8::1") == []
    write(light.path("cp2", VIP_FILE), addons.kube_vip_pod(addons.kube_vip("127.0.0.9,2001:db8::1", light.bind_port)))
    assert [one["hosts"] for one in job(light, "verify").findings("kube-vip-address", "error")] == [["cp2"]]
    assert findings(light.lb_host, alias=light.lb_host) == [("addon-depends-on-itself", "error")]
    assert findings(light.lb_host, alias=False) == [("addon-depends-on-itself", "warning")]
    for node in light.control_plane:
        write(light.path(node, "/etc/hosts"), "127.0.0.1 localhost kubernetes\n")
    assert findings(light.lb_host, alias=False) == []


@pytest.mark.parametrize("reads", [False, True])
def test_calico_kube_controllers_is_restarted_only_if_it_reads_the_configmap(light, reads):
    main = container("calico-kube-controllers")
    main["envFrom"] = [{"configMapRef": {"name": "kubernetes-services-endpoint" if reads else "another"}}]
    objects = [*addons.calico(dead(light)), workload("Deployment", "calico-kube-controllers", main)]
    with installed(light, objects):
        assert job(light, "repair").rc == 0
        assert ("calico-kube-controllers" in without_restarts(read_back(light, objects))[1]) == reads


def test_on_kops_only_what_kops_owns_is_left_to_it(light):
    theirs = addons.flannel(dead(light), metadata={"labels": {"app.kubernetes.io/managed-by": "kops"}})
    faults.kube_proxy_on_first_node(light)
    with installed(light, [*theirs, *addons.calico(dead(light))]):
        snapshot = job(light, "verify").report_dir / "snapshot.json"
    context, readings = load_snapshot(str(snapshot))
    snapshot.write_text(dump_snapshot(replace(context, declared=replace(context.declared, installer="kops")), readings))
    run = judge_snapshots(light.directory, [snapshot])
    calico, flannel = run.findings("addon-server")
    assert (calico["repairable"], "kops" in calico["fix"]) == (True, False)
    assert "kops update cluster" in flannel["fix"] and "rolling-update" not in flannel["fix"]
    assert "rolling-update" in run.findings("kube-proxy-server")[0]["fix"]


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


def test_an_extra_location_is_checked_and_mended_and_one_that_finds_nothing_says_so(light):
    wrong = dead(light)
    objects = [
        addons.configmap("agent", {"api": f"https://{wrong}", "token": "abc"}),
        workload("Deployment", "agent", container("main", "--level=2")),
        workload("DaemonSet", "shipper", container("main", API_HOST=light.lb_host, API_PORT=wrong.split(":")[1])),
    ]
    in_map = {"kind": "ConfigMap", "namespace": "kube-system", "name": "agent"}
    host, port = (f"env[?ends_with(name, '_{part}')].value" for part in ("HOST", "PORT"))
    good = [
        {**in_map, "server": "api", "restart": "Deployment/agent"},
        {"kind": "DaemonSet", "name": "shipper", "host": host, "port": port},
    ]
    bad = [
        {**in_map, "server": "token"},
        {"kind": "Deployment", "name": "agent", "server": "flags.master"},
        {"kind": "Deployment", "name": "absent", "server": "flags.master"},
    ]
    with installed(light, objects):
        run = job(light, "repair", {"apiwire_extra_locations": good + bad})
        held, restarted = without_restarts(read_back(light, objects))
    assert wrong.split(":")[1] not in json.dumps(held)
    assert {change["subject"] for change in run.report["changes"]} == {
        "ConfigMap/kube-system/agent",
        "DaemonSet/kube-system/shipper",
    }
    assert restarted == {"agent"}
    masked, unmatched, absent = (one["cause"] for one in run.findings("addon-unreadable", "unknown"))
    assert ("masked" in masked, "matches nothing" in unmatched, "no such object" in absent) == (True, True, True)
