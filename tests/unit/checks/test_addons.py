"""Add-ons' copies of the address."""

import json

import addons
import pytest
from addons import calico, cilium, configmap, container, flannel, konnectivity, kube_router, service_env, workload
from snapshots import texts
from snapshots.cluster import timestamp
from snapshots.kops import KOPS_ENDPOINT, kops
from snapshots.pki import NOW, OTHER_CA
from snapshots.shapes import (
    CLOSED,
    CP1,
    CP2,
    ENDPOINT,
    KUBE_PROXY,
    LB_IP,
    LB_NAME,
    LOOPBACK,
    NOWHERE,
    OTHER_PORT,
    kubeadm,
    kubespray,
    serving_pair,
)
from snapshots.table import check, error, fault, healthy, unknown, warning
from snapshots.texts import HOSTS, KUBECONFIGS
from snapshots.wire import PLAIN_HTTP, REFUSED, SERVICE, serving

BOTH, NODES = "cp1 cp2", "cp1 cp2 w1"
CILIUM, CALICO_NODE, FLANNEL, ROUTER, TUNNEL, VIP = (
    f"DaemonSet/kube-system/{name}"
    for name in ("cilium", "calico-node", "kube-flannel-ds", "kube-router", "konnectivity-agent", "kube-vip-ds")
)
CILIUM_OPERATOR, AGENT = "Deployment/kube-system/cilium-operator", "Deployment/kube-system/agent"
CILIUM_CONFIG, CALICO_CONFIG, ROUTER_CONFIG = (
    f"ConfigMap/kube-system/{name}" for name in ("cilium-config", "kubernetes-services-endpoint", "kube-router-cfg")
)
VIP_FILE = f"{texts.MANIFESTS}/kube-vip.yaml"
TUNNEL_SERVER, OTHER_IP = f"{LB_NAME}:8132", "192.0.2.3"
IN_FLAG = {"kind": "Deployment", "name": "agent", "server": "flags.master"}
IN_CONFIGMAP = {"kind": "ConfigMap", "namespace": "kube-system", "name": "agent"}
KOPS_LABEL = {"labels": {"app.kubernetes.io/managed-by": "kops"}}
ON_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def install(cluster, *objects):
    # As the API would return them: with lists, and none of them shared.
    cluster.add(*json.loads(json.dumps(objects)))


def having(*objects):
    return kubeadm(workers=1).then(install, *objects)


def flannel_with(*arguments, **variables):
    return workload("DaemonSet", "kube-flannel-ds", container("kube-flannel", *arguments, **variables))


def router(*arguments, **pod):
    return workload("DaemonSet", "kube-router", container("kube-router", *arguments), **pod)


def cilium_list(*servers):
    return cilium(config={"k8s-api-server-urls": " ".join(f"https://{server}" for server in servers)})


def agent(server, *sidecars, cluster=None, **pod):
    """A Deployment off the host's network, which apiwire_extra_locations names."""
    main = container("main", f"--master=https://{server}")
    deployment = workload("Deployment", "agent", main, *sidecars, **{"hostNetwork": False, **pod})
    return (cluster or having()).then(install, deployment).given(apiwire_extra_locations=[IN_FLAG])


def node_file(cluster, client, server):
    cluster.write("w1", KUBECONFIGS[client], addons.kubeconfig(f"https://{server}", "token: abc"))


def pin_endpoint(cluster):
    cluster.write(NODES, HOSTS, f"{LB_IP} {LB_NAME}\n")


def stale(subject, hosts=NODES, repairable=True, **fields):
    return error("addon-server", subject, hosts, repairable=repairable, **fields)


def rolling_out(address, updated):
    (daemonset,) = flannel(address)
    counts = {"desiredNumberScheduled": 3, "updatedNumberScheduled": updated, "numberAvailable": 3}
    return having({**daemonset, "status": {"observedGeneration": 2, **counts}})


def calico_controllers_rolling_out(reads):
    main = {**container("calico-kube-controllers"), "envFrom": [{"configMapRef": {"name": reads}}]}
    status = {"observedGeneration": 2, "replicas": 1, "updatedReplicas": 0}
    return having(*calico(ENDPOINT), {**workload("Deployment", "calico-kube-controllers", main), "status": status})


def calico_edited(started, key="KUBERNETES_SERVICE_HOST", created=-9000, **pod_metadata):
    """The key was edited 600 seconds ago. The times are seconds from now."""
    config, daemonset = objects = calico(ENDPOINT)
    (pod,) = addons.pods(objects, "w1")
    edit = {"time": timestamp(NOW - 600), "fieldsV1": {"f:data": {f"f:{key}": {}}}}
    config["metadata"].update(creationTimestamp=timestamp(NOW + created), managedFields=[edit])
    pod["metadata"].update(creationTimestamp=timestamp(NOW - 9000), **pod_metadata)
    pod["status"] = {"containerStatuses": [{"state": {"running": {"startedAt": timestamp(NOW + started)}}}]}
    return having(config, daemonset, pod)


def without_kube_proxy(*objects):
    cluster = having(*objects).stop("all", "kube-proxy").delete("/api/v1/namespaces/kube-system/configmaps/kube-proxy")
    return cluster.delete(*(f"/api/v1/namespaces/kube-system/pods/kube-proxy-{name}" for name in cluster.hosts))


def announce(cluster, address=LB_IP, hosts=BOTH, port=6443, alias="127.0.0.1", **variables):
    settings = {"address": address, "port": port, "cp_enable": "true", "vip_leaderelection": "true", **variables}
    cluster.write(hosts, VIP_FILE, addons.kube_vip_pod(container("kube-vip", "manager", **settings), alias))


def vip_daemonset(**variables):
    main = addons.kube_vip(LB_IP, 6443, **variables)
    return having(workload("DaemonSet", "kube-vip-ds", main, nodeSelector=ON_CONTROL_PLANE))


def tunnel(address, *backends):
    """Like the konnectivity server, the load balancer's backends answer with the API server's certificate."""
    return having(*konnectivity(address)).serve(TUNNEL_SERVER, *(backends or (CP1, CP2)))


ADDRESSES = [
    healthy(
        "every add-on on the endpoint",
        lambda: (
            having(*cilium(ENDPOINT), *calico(ENDPOINT), *flannel(ENDPOINT), *kube_router(ENDPOINT))
            .then(node_file, "calico", ENDPOINT)
            .then(node_file, "kube-router", ENDPOINT)
        ),
        "addon-server",
        "addon-unreadable",
    ),
    healthy(
        "add-ons on the kubernetes Service",
        lambda: having(*calico(SERVICE), *flannel("kubernetes.default.svc")).then(node_file, "calico", SERVICE),
        "addon-server",
    ),
    healthy(
        "a worker alone cannot tell the kubernetes Service",
        lambda: having(*calico()).then(node_file, "calico", SERVICE).limit("w1"),
        "addon-server",
    ),
    *(
        fault(
            f"{name} on a closed address",
            lambda objects=objects: having(*objects),
            *(stale(subject, opt_in=False) for subject in subjects),
        )
        for name, (objects, subjects) in {
            "Cilium's variables": (cilium(CLOSED), [CILIUM, CILIUM_OPERATOR]),
            "Cilium's ConfigMap": (cilium_list(CLOSED), [CILIUM_CONFIG]),
            "Calico's ConfigMap": (calico(CLOSED), [CALICO_CONFIG]),
            "Calico's variables": (calico(**service_env(CLOSED)), [CALICO_NODE]),
            "Flannel's flag": (flannel(CLOSED), [FLANNEL]),
            "Flannel's variables": ([flannel_with(**service_env(CLOSED))], [FLANNEL]),
            "kube-router's ConfigMap and flag": (kube_router(CLOSED), [ROUTER_CONFIG, ROUTER]),
        }.items()
    ),
    fault(
        "an add-on on one API server",
        lambda: having(*flannel(CP1)),
        stale(FLANNEL, found=f"https://{CP1}", expected=f"https://{ENDPOINT}"),
    ),
    fault(
        "an add-on on an old endpoint that still works",
        lambda: having(*calico(OTHER_PORT)).serve(OTHER_PORT, CP1, CP2).given(apiwire_endpoint=ENDPOINT),
        stale(CALICO_CONFIG, found=OTHER_PORT, expected=ENDPOINT),
    ),
    fault(
        "an add-on that runs only on the control plane",
        lambda: having(*flannel(CLOSED, nodeSelector=ON_CONTROL_PLANE)),
        stale(FLANNEL, BOTH),
    ),
    healthy(
        "a list of API servers, with loopback as a spare",
        lambda: having(*cilium_list(CP1, CP2, "127.0.0.1:1")),
        "addon-server",
    ),
    fault(
        "a list with one dead member",
        lambda: having(*cilium_list(CP1, CLOSED)),
        stale(CILIUM_CONFIG, found=f"https://{CLOSED}"),
    ),
    healthy("a ConfigMap whose add-on is gone", lambda: having(calico(CLOSED)[0]), "addon-server"),
    *(
        fault(
            f"{client}'s file on a node",
            lambda client=client, objects=objects: having(*objects).then(node_file, client, CLOSED),
            stale(KUBECONFIGS[client], "w1"),
        )
        for client, objects in {"calico": calico(), "kube-router": [router()]}.items()
    ),
    fault(
        "Calico's file, which calico-node writes from a stale ConfigMap",
        lambda: having(*calico(CLOSED)).then(node_file, "calico", CLOSED),
        stale(CALICO_CONFIG),
        stale(KUBECONFIGS["calico"], "w1", repairable=False),
    ),
    healthy("a file whose add-on is gone", lambda: having().then(node_file, "calico", CLOSED), "addon-server"),
    fault(
        "kube-router mounts kube-proxy's stale ConfigMap",
        lambda: having(router(volumes=[{"configMap": {"name": "kube-proxy"}}])).point_configmap("kube-proxy", CP1),
        error("kube-proxy-server", KUBE_PROXY, NODES, repairable=True),
        stale(ROUTER, ""),
    ),
    fault(
        "Helm owns a stale add-on", lambda: having(*flannel(CLOSED, metadata=addons.HELM)), stale(FLANNEL, opt_in=True)
    ),
    *(
        fault(f"a stale add-on, and {name}", build, stale(FLANNEL, hosts, repairable=False))
        for name, (build, hosts) in {
            "it is updated on delete": (
                lambda: having(*flannel(CLOSED, spec={"updateStrategy": {"type": "OnDelete"}})),
                NODES,
            ),
            "it has a host and no port": (lambda: having(flannel_with(KUBERNETES_SERVICE_HOST=NOWHERE)), NODES),
            "a node is left out": (lambda: having(*flannel(CLOSED)).limit(BOTH), BOTH),
        }.items()
    ),
]

POD_NETWORKS = [
    fault("a pod off the host's network on a closed address", lambda: agent(CLOSED), stale(AGENT)),
    fault(
        "the endpoint is in the nodes' /etc/hosts, which the pod lacks",
        lambda: agent(CLOSED).then(pin_endpoint),
        stale(AGENT, repairable=False, expected=None),
    ),
    fault(
        "the endpoint is in the nodes' /etc/hosts, which the pod gets",
        lambda: agent(CLOSED, hostNetwork=True).then(pin_endpoint),
        stale(AGENT),
    ),
    fault(
        "the endpoint is a name, and the pod has name servers of its own",
        lambda: agent(CLOSED, dnsPolicy="None"),
        stale(AGENT, repairable=False),
    ),
    fault(
        "loopback off the host's network, though every node serves it",
        lambda: agent(LOOPBACK, cluster=kubespray(workers=1)),
        stale(AGENT, repairable=False, expected=None),
    ),
    fault(
        "loopback off the host's network, where there is a load balancer",
        lambda: agent(LOOPBACK),
        stale(AGENT, expected=f"https://{ENDPOINT}"),
    ),
    healthy(
        "loopback on the host's network, where every node serves it",
        lambda: agent(LOOPBACK, cluster=kubespray(workers=1), hostNetwork=True),
        "addon-server",
    ),
    healthy("loopback leads to a sidecar", lambda: agent("127.0.0.1:1", container("proxy")), "addon-server"),
    *(
        healthy(f"the Service {name}", lambda name=name: agent(name), "addon-server")
        for name in ("front.proxies.svc:443", "front.proxies.svc.cluster.local")
    ),
    *(
        fault(
            f"a name that the nodes lack, for a pod with {name}",
            lambda pod=pod: agent("api.inside.test", **pod),
            finding,
        )
        for name, (pod, finding) in {
            "the cluster's DNS": ({}, unknown("addon-server", AGENT, NODES)),
            "the node's DNS": ({"dnsPolicy": "Default"}, stale(AGENT)),
            "the host's network": ({"hostNetwork": True}, stale(AGENT)),
            "the host's network and the cluster's DNS": (
                {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"},
                unknown("addon-server", AGENT, NODES),
            ),
            "a host alias": (
                {"dnsPolicy": "Default", "hostAliases": [{"ip": LB_IP, "hostnames": ["api.inside.test"]}]},
                unknown("addon-server", AGENT, NODES),
            ),
        }.items()
    ),
]

UNREADABLE = [
    fault(
        "a port that is no number",
        lambda: having(*calico(f"{LB_NAME}:99999")),
        error("addon-unreadable", CALICO_CONFIG),
        resembles=["addon-server"],
    ),
    *(
        healthy(
            f"an address that is {name}",
            lambda url=url: having(flannel_with(f"--kube-api-url={url}")),
            "addon-unreadable",
        )
        for name, url in {"taken from a variable": "$(API_URL)", "plain HTTP": "http://127.0.0.1:8001"}.items()
    ),
    *(
        fault(
            f"an extra location {name}",
            lambda location=location: having(
                configmap("agent", {"api": f"https://{CLOSED}", "token": "abc"}),
                workload("Deployment", "agent", container("main", "--level=2")),
            ).given(apiwire_extra_locations=[location]),
            finding,
        )
        for name, (location, finding) in {
            "is stale": (
                {**IN_CONFIGMAP, "server": "api", "restart": "Deployment/agent"},
                stale("ConfigMap/kube-system/agent"),
            ),
            "is computed": (
                {**IN_CONFIGMAP, "server": "join('', [api, ''])"},
                stale("ConfigMap/kube-system/agent", repairable=False),
            ),
            "is masked": (
                {**IN_CONFIGMAP, "server": "token"},
                unknown("addon-unreadable", "ConfigMap/kube-system/agent"),
            ),
            "matches nothing": (IN_FLAG, unknown("addon-unreadable", "Deployment/agent")),
            "does not exist": ({**IN_FLAG, "name": "absent"}, unknown("addon-unreadable", "Deployment/absent")),
        }.items()
    ),
]

OLD_PODS = [
    fault("a rollout is under way", lambda: rolling_out(ENDPOINT, 1), unknown("addon-not-rolled-out", FLANNEL)),
    fault(
        "calico-kube-controllers is rolling out, and reads Calico's ConfigMap",
        lambda: calico_controllers_rolling_out("kubernetes-services-endpoint"),
        unknown("addon-not-rolled-out", "Deployment/kube-system/calico-kube-controllers"),
    ),
    healthy(
        "calico-kube-controllers is rolling out, and reads another ConfigMap",
        lambda: calico_controllers_rolling_out("another"),
        "addon-not-rolled-out",
    ),
    healthy("a rollout is complete", lambda: rolling_out(ENDPOINT, 3), "addon-not-rolled-out"),
    fault(
        "a rollout of a stale address is under way",
        lambda: rolling_out(CLOSED, 1),
        stale(FLANNEL),
        resembles=["addon-not-rolled-out"],
    ),
    fault(
        "a pod started before its address was edited",
        lambda: calico_edited(-8000),
        warning("addon-not-restarted", CALICO_NODE, repairable=True, opt_in=True),
    ),
    *(
        healthy(name, build, "addon-not-restarted")
        for name, build in {
            "a pod started after its address was edited": lambda: calico_edited(-300),
            "a pod started before another key was edited": lambda: calico_edited(-8000, "NOTE"),
            "a pod started before its ConfigMap was created": lambda: calico_edited(-8000, created=-600),
            "an older pod is being deleted": lambda: calico_edited(-8000, deletionTimestamp=timestamp(NOW)),
        }.items()
    ),
]

WITHOUT_KUBE_PROXY = [
    *(
        fault(
            f"{subject} replaces kube-proxy and uses the kubernetes Service",
            lambda objects=objects: without_kube_proxy(*objects),
            error("addon-depends-on-itself", subject),
        )
        for subject, objects in {
            CILIUM: cilium(),
            CALICO_NODE: calico(FELIX_BPFENABLED="true"),
            ROUTER: [router("--run-router=true")],
        }.items()
    ),
    healthy(
        "kube-proxy runs beside its replacements",
        lambda: having(*cilium(), *calico(FELIX_BPFENABLED="true"), router()),
        "addon-depends-on-itself",
    ),
    *(
        healthy(
            f"no kube-proxy, and {name}",
            lambda objects=objects: without_kube_proxy(*objects),
            "addon-depends-on-itself",
        )
        for name, objects in {
            "Cilium has its own address": cilium(ENDPOINT),
            "Calico does not replace it": calico(),
            "kube-router does not replace it": [router("--run-service-proxy=false")],
            "kube-router has a kubeconfig": [router("--kubeconfig=/var/lib/kube-router/kubeconfig")],
        }.items()
    ),
]

KUBE_VIP = [
    *(
        healthy(
            f"kube-vip announces {address}",
            lambda address=address: having().then(announce, address),
            "kube-vip-address",
            "addon-depends-on-itself",
        )
        for address in (LB_IP, f"2001:db8::1,{LB_IP}", f"{LB_IP},2001:db8::1")
    ),
    *(
        fault(
            f"one node's kube-vip announces {address}",
            lambda address=address: having().then(announce).then(announce, address, "cp2"),
            error("kube-vip-address", VIP_FILE, "cp2", found=OTHER_IP, expected=LB_NAME),
        )
        for address in (OTHER_IP, f"{OTHER_IP},2001:db8::1")
    ),
    fault(
        "kube-vip has another port than the API servers",
        lambda: having().then(announce, port=7443),
        error("kube-vip-address", VIP_FILE, BOTH, found="7443", expected="6443"),
    ),
    fault(
        "kube-vip announces an address that no node uses",
        lambda: having().then(announce, OTHER_IP),
        warning("kube-vip-address", VIP_FILE, BOTH),
    ),
    healthy(
        "kube-vip announces an external address",
        lambda: (
            kubeadm(workers=1, sans=[OTHER_IP])
            .then(announce, OTHER_IP)
            .serve(f"{OTHER_IP}:6443", CP1)
            .given(apiwire_external_endpoints=[f"{OTHER_IP}:6443"])
        ),
        "kube-vip-address",
    ),
    healthy(
        "kube-vip serves only Services",
        lambda: having().then(announce, OTHER_IP, cp_enable="false"),
        "kube-vip-address",
    ),
    fault(
        "kube-vip's host alias leads to its own address",
        lambda: having().then(announce, alias=LB_IP),
        error("addon-depends-on-itself", VIP_FILE, BOTH),
    ),
    fault(
        "kube-vip has no host alias",
        lambda: having().then(announce, alias=None),
        warning("addon-depends-on-itself", VIP_FILE, BOTH),
    ),
    *(
        healthy(f"kube-vip has no host alias, but {name}", build, "addon-depends-on-itself")
        for name, build in {
            "/etc/hosts has the name": lambda: (
                having().then(announce, alias=None).write(BOTH, HOSTS, f"127.0.0.1 kubernetes\n{LB_IP} {LB_NAME}\n")
            ),
            "it detects its API server": lambda: having().then(announce, alias=None, cp_detect="true"),
            "it takes no lease": lambda: having().then(announce, alias=None, vip_leaderelection="false"),
        }.items()
    ),
    fault(
        "kube-vip's DaemonSet connects to its own address",
        lambda: vip_daemonset(**service_env(f"{LB_IP}:6443")).serve(f"{LB_IP}:6443", CP1),
        error("addon-depends-on-itself", VIP, BOTH),
    ),
    fault(
        "kube-vip's DaemonSet connects to the endpoint by name, on the load balancer's port",
        lambda: vip_daemonset(**service_env(ENDPOINT)),
        error("addon-depends-on-itself", VIP, BOTH),
    ),
    fault(
        "kube-vip's DaemonSet uses the kubernetes Service, and kube-proxy the endpoint",
        vip_daemonset,
        warning("addon-depends-on-itself", VIP, BOTH),
    ),
    healthy(
        "kube-vip's DaemonSet connects to its own node",
        lambda: vip_daemonset(**service_env(LOOPBACK)),
        "addon-depends-on-itself",
    ),
]

KONNECTIVITY = [
    healthy("the konnectivity server answers", lambda: tunnel(TUNNEL_SERVER), "konnectivity-server", "addon-server"),
    healthy(
        "the konnectivity server has a CA of its own",
        lambda: tunnel(TUNNEL_SERVER, serving(serving_pair("cp1", by=OTHER_CA))),
        "konnectivity-server",
    ),
    healthy(
        "the konnectivity server is a Service", lambda: tunnel("tunnel.kube-system.svc:8132"), "konnectivity-server"
    ),
    fault(
        "the konnectivity server is down",
        lambda: having(*konnectivity(TUNNEL_SERVER)),
        error("konnectivity-server", TUNNEL, NODES, expected=None),
    ),
    fault(
        "the agents name a dead host, and the server answers at the endpoint's",
        lambda: tunnel(f"{NOWHERE}:8132"),
        error("konnectivity-server", TUNNEL, NODES, repairable=True, expected=TUNNEL_SERVER),
    ),
    *(
        fault(
            f"the agents name a dead host, and the endpoint's {name}",
            lambda answer=answer: tunnel(f"{NOWHERE}:8132", answer),
            error("konnectivity-server", TUNNEL, NODES),
        )
        for name, answer in {
            "refuses": REFUSED,
            "speaks plain HTTP": PLAIN_HTTP,
            "is another cluster's": serving(serving_pair("cp1", LB_NAME, by=OTHER_CA)),
        }.items()
    ),
    fault(
        "one node does not reach the konnectivity server",
        lambda: tunnel(f"{OTHER_IP}:8132").serve(f"{OTHER_IP}:8132", CP1, on="cp2 w1"),
        error("konnectivity-server", TUNNEL, "cp1"),
    ),
]

ROWS = [*ADDRESSES, *POD_NETWORKS, *UNREADABLE, *OLD_PODS, *WITHOUT_KUBE_PROXY, *KUBE_VIP, *KONNECTIVITY]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def test_what_helm_owns_gets_the_setting_that_lasts():
    report = having(*cilium(CLOSED, metadata=addons.HELM)).verify()
    check(report, stale(CILIUM, opt_in=True), stale(CILIUM_OPERATOR, opt_in=True))
    setting = f"k8sServiceHost={LB_NAME},k8sServicePort=8443 in the values of Helm release kube-system/cilium"
    assert setting in report["findings"][0]["fix"]
    assert "apiwire_also_repair=addon-server" in report["next"]


def test_on_kops_only_what_kops_owns_is_left_to_it():
    cluster = kops(workers=1).then(install, *flannel(CLOSED, metadata=KOPS_LABEL), *calico(CLOSED))
    report = cluster.point_configmap("kube-proxy", CP1).verify()
    check(
        report,
        stale(CALICO_CONFIG, opt_in=False, expected=KOPS_ENDPOINT),
        stale(FLANNEL, opt_in=True),
        error("kube-proxy-server", KUBE_PROXY, NODES),
    )
    fixes = {finding["subject"]: finding["fix"] for finding in report["findings"]}
    assert "kops" not in fixes[CALICO_CONFIG]
    assert "kops update cluster" in fixes[FLANNEL]
    assert [subject for subject, fix in fixes.items() if "rolling-update" in fix] == [KUBE_PROXY]


def test_what_only_pods_can_reach_is_listed_as_out_of_scope():
    report = agent("front.proxies.svc:443").verify()
    assert AGENT in [entry["subject"] for entry in report["out_of_scope"]]
