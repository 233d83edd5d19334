"""Copies of the address that are taken by reference, or are in places that no table lists."""

import json

import addons
import pytest
from addons import by_reference, configmap, container, service_env, workload
from ansible_collections.apiwire.k8s.plugins.module_utils._login import is_shared
from snapshots import texts
from snapshots.pki import CA, OTHER_CA, authority
from snapshots.readings import survey
from snapshots.shapes import (
    CP1,
    CP2,
    ENDPOINT,
    LB_NAME,
    NOWHERE,
    OTHER_PORT,
    client_pair,
    kubeadm,
    kubespray,
    serving_pair,
)
from snapshots.table import check, error, fault, healthy, unknown, warning
from snapshots.wire import SERVICE, serving

CLOSED = f"{LB_NAME}:7001"
RULE, NODES = "unlisted-copy", "cp1 cp2 w1"
AGENT, SETTINGS = "Deployment/kube-system/agent", "ConfigMap/kube-system/settings"
USER_CONFIG, TOKEN = texts.KUBECONFIGS["user"], {"token": "abc"}
MOUNTS = {"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]}
FROM_SECRET = {"name": "KUBERNETES_SERVICE_HOST", "valueFrom": {"secretKeyRef": {"name": "api", "key": "host"}}}


def having(*objects, cluster=None):
    return (cluster or kubeadm(workers=1)).add(*json.loads(json.dumps(objects)))


def agent(*arguments, kind="Deployment", **variables):
    return addons.of_kind(kind, "agent", container("main", *arguments, **variables))


def mounted(text):
    return configmap("settings", {"agent.conf": text}), workload("Deployment", "agent", container("main"), **MOUNTS)


def moved(*objects):
    """The cluster has left OTHER_PORT, which still answers."""
    run = {"id": "20260101T000000Z-abcdef", "job": "migrate", "state": "finished", "last": 1, "began": 1}
    cluster = having(*objects).serve(OTHER_PORT, CP1, CP2)
    return cluster.answer(
        "survey", lambda *given: {**survey(*given), "runs": [{**run, "left": [f"https://{OTHER_PORT}"]}]}
    )


def with_env(kind, name, env=(), **more):
    return workload(kind, name, {"name": "main", "env": list(env), **more})


def host_by_reference(address):
    """As Cilium's chart has it under k8sServiceHostRef."""
    config, daemonset = by_reference("cilium", address)
    daemonset["spec"]["template"]["spec"]["containers"][0]["env"][-1] = {
        "name": "KUBERNETES_SERVICE_PORT",
        "value": config["data"].pop("port"),
    }
    return config, daemonset


def from_whole_configmap(name, address, **env):
    host, port = address.split(":")
    main = {**container("main", **env), "envFrom": [{"prefix": "KUBERNETES_", "configMapRef": {"name": "settings"}}]}
    return configmap("settings", {"SERVICE_HOST": host, "SERVICE_PORT": port}), workload("DaemonSet", name, main)


REFERENCES = [
    healthy("a right address by valueFrom", lambda: having(*by_reference("calico-node", ENDPOINT)), "addon-server"),
    healthy("the kubernetes Service by valueFrom", lambda: having(*by_reference("calico-node", SERVICE)), RULE),
    *(
        fault(f"a closed address by {name}", build, error("addon-server", SETTINGS, NODES, repairable=True))
        for name, build in {
            "valueFrom": lambda: having(*by_reference("calico-node", CLOSED)),
            "envFrom, with a prefix": lambda: having(*from_whole_configmap("cilium", CLOSED)),
            "valueFrom, beside the right port": lambda: having(*host_by_reference(f"{NOWHERE}:8443")),
        }.items()
    ),
    fault(
        "a host by valueFrom, beside a closed port",
        lambda: having(*host_by_reference(CLOSED)),
        error("addon-server", SETTINGS, NODES, repairable=False),
    ),
    healthy(
        "env overrides a closed address from envFrom",
        lambda: having(*from_whole_configmap("cilium", f"{NOWHERE}:1", **service_env(ENDPOINT))),
        "addon-server",
    ),
    fault("an unknown workload's reference", lambda: having(*by_reference("other", CLOSED)), error(RULE, SETTINGS)),
]

DEAD = [
    *(
        fault(
            f"a {kind} on a closed address",
            lambda kind=kind: having(agent(kind=kind, **service_env(CLOSED))),
            error(RULE, f"{kind}/kube-system/agent", found=CLOSED, expected=ENDPOINT),
        )
        for kind in addons.KINDS
    ),
    *(
        fault(f"a closed address in {name}", lambda objects=objects: having(*objects), error(RULE, subject))
        for name, (objects, subject) in {
            "Antrea's setting": (mounted(f'kubeAPIServerOverride: "https://{CLOSED}"\n'), SETTINGS),
            "a kubeconfig": (mounted(addons.kubeconfig(f"https://{CLOSED}")), SETTINGS),
            "a flag's next word": ([agent("--kube-api-url", f"https://{CLOSED}")], AGENT),
            "a flag that variables make": ([agent(f"--k8s-api-server=$(A):{CLOSED.split(':')[1]}", A=LB_NAME)], AGENT),
        }.items()
    ),
    fault(
        "a master on the load balancer's host and the API servers' port",
        lambda: having(agent(f"--master=https://{LB_NAME}:6443")),
        error(RULE, AGENT),
    ),
    fault(
        "a dead address that was never the cluster's, on the host's network",
        lambda: having(agent(**service_env(f"{NOWHERE}:6443"))),
        error(RULE, AGENT),
    ),
    fault(
        "a dead address that was never the cluster's, off the host's network",
        lambda: having(
            workload("Deployment", "agent", container("main", **service_env(f"{NOWHERE}:6443")), hostNetwork=False)
        ),
        warning(RULE, AGENT),
    ),
    fault(
        "an address that was left and closed",
        lambda: moved(agent(**service_env(OTHER_PORT))).serve(OTHER_PORT),
        error(RULE, AGENT),
    ),
    fault(
        "the list of ConfigMaps fails",
        lambda: having().fail("/api/v1/configmaps", 500),
        unknown("object-unreadable", "/api/v1/configmaps"),
    ),
]

HOST, PORT = OTHER_PORT.split(":")
LEFT = [
    *(
        fault(
            f"an address that was left, in {text!r}", lambda text=text: moved(*mounted(text)), warning(RULE, SETTINGS)
        )
        for text in (
            f"url: https://{OTHER_PORT}/healthz",
            f"targets: [a:1,{OTHER_PORT.upper()}]",
            f'{{"host": "{HOST}", "port": {PORT}}}',
            f"host = {HOST}\nport = {PORT}\n",
            f"https://{HOST}.:{PORT}",
        )
    ),
    fault(
        "an address that was left, in two flags",
        lambda: moved(agent(f"--upstream={HOST}", "--upstream-port", PORT)),
        warning(RULE, AGENT),
    ),
    *(
        healthy(f"after a move, {text!r}", lambda text=text: moved(*mounted(text)), RULE)
        for text in (
            f"url: https://my-{OTHER_PORT}",
            f"url: https://a.{OTHER_PORT}",
            f"url: https://{HOST}.uk:{PORT}",
            f"url: https://{OTHER_PORT}0",
            f"# was https://{OTHER_PORT}",
            f"NO_PROXY: {HOST}\nport: {PORT}",
            f"url: https://{ENDPOINT}",
        )
    ),
]

LOOK_ALIKES = [
    healthy(name, build, RULE)
    for name, build in {
        "an unknown workload on the endpoint": lambda: having(agent(**service_env(ENDPOINT))),
        "an unknown workload on one API server": lambda: having(agent(**service_env(CP1))),
        "an unknown workload on kubespray's proxy": lambda: having(
            agent(**service_env("localhost:6443")), cluster=kubespray(workers=1)
        ),
        "another program on the load balancer's host": lambda: having(*mounted(f"registry: https://{CLOSED}")),
        "another cluster behind the same load balancer": lambda: having(agent(KUBE_API=OTHER_PORT)).serve(
            OTHER_PORT, serving(serving_pair("cp1", LB_NAME, by=OTHER_CA))
        ),
        "another program's API server on the cluster's hosts": lambda: having(
            agent(
                f"-master={CP1.split(':')[0]}:9333",
                API_SERVER=f"http://{CLOSED}/v1",
                API_SERVER_URL=f"https://{CLOSED}",
            )
        ),
        "a name that only pods resolve": lambda: having(agent(**service_env("vcluster.tenant:443"))),
        "a sidecar": lambda: having(agent(**service_env("127.0.0.1:7445"))),
        "a closed address that only one node cannot reach": lambda: having(agent(**service_env(OTHER_PORT))).serve(
            OTHER_PORT, CP1, on="w1"
        ),
        "a ConfigMap that nothing is given": lambda: having(mounted(f"kubeAPIServer: https://{CLOSED}")[0]),
        "a Deployment with no replicas": lambda: having(
            workload("Deployment", "agent", container("main", **service_env(CLOSED)), spec={"replicas": 0})
        ),
        "a pod that has ended": lambda: having(
            {**agent(kind="Pod", **service_env(CLOSED)), "status": {"phase": "Succeeded"}}
        ),
        "ConfigMaps may not be listed": lambda: having().fail("/api/v1/configmaps", 403),
    }.items()
]


def user_has(server, ca=CA):
    return kubeadm(workers=1).write("w1", USER_CONFIG, texts.kubeconfig(server, ca.certificate, TOKEN))


KUBECONFIGS = [
    fault(
        "the login user's kubeconfig on a closed address",
        lambda: user_has(CLOSED),
        error("kubeconfig-server", USER_CONFIG, "w1", repairable=True),
    ),
    fault(
        "the login user's kubeconfig on one API server, which works",
        lambda: user_has(CP2),
        warning("kubeconfig-server", USER_CONFIG, "w1", repairable=True, opt_in=True),
    ),
    healthy("the login user's kubeconfig on the endpoint", lambda: user_has(ENDPOINT), "kubeconfig-server"),
    healthy("the login user's kubeconfig for another cluster", lambda: user_has(CLOSED, OTHER_CA), "kubeconfig-server"),
    healthy(
        "the login user's kubeconfig for a cluster whose CA has expired",
        lambda: user_has(CLOSED, authority("gone", days=(-900, -1))),
        "ca-expired",
    ),
    fault(
        "the login user's kubeconfig from before the cluster was built again",
        lambda: user_has(ENDPOINT, OTHER_CA),
        warning("kubeconfig-ca", USER_CONFIG, "w1"),
    ),
    fault(
        "the login user's copy of admin.conf has expired, which stops no component",
        lambda: having().write(
            "cp2",
            USER_CONFIG,
            texts.kubeconfig(ENDPOINT, CA.certificate, texts.embedded(client_pair("admin", days=(-366, -1)))),
        ),
        warning("certificate-expired", USER_CONFIG, "cp2", repairable=True, opt_in=True),
    ),
    healthy(
        "the login user's kubeconfig is damaged", lambda: having().write("w1", USER_CONFIG, "{"), "file-unreadable"
    ),
    fault(
        "a kubelet's server has no scheme",
        lambda: having().replace("w1", texts.KUBELET_CONF, "https://", ""),
        error("kubeconfig-server", texts.KUBELET_CONF, "w1", found=ENDPOINT, repairable=True),
    ),
    fault(
        "kube-router's server has no scheme",
        lambda: having(
            configmap("kube-router-cfg", {"kubeconfig": addons.kubeconfig(ENDPOINT)}), addons.kube_router(ENDPOINT)[1]
        ),
        error("addon-server", "ConfigMap/kube-system/kube-router-cfg", NODES, repairable=True),
    ),
]

ROWS = [*REFERENCES, *DEAD, *LEFT, *LOOK_ALIKES, *KUBECONFIGS]


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_findings(row):
    row.check()


def not_examined(cluster):
    report = cluster.verify()
    check(report)
    return {gap["subject"]: gap["reason"] for gap in report["out_of_scope"]}


def test_a_right_copy_in_an_unknown_place_is_named():
    cluster = having(*mounted(f"url: https://{ENDPOINT}"))
    assert f"{ENDPOINT} in the key agent.conf, which is given to {AGENT}" in not_examined(cluster)[SETTINGS]
    assert SETTINGS in not_examined(cluster.api_only())


def test_a_secret_is_said_to_be_not_judged():
    whole = with_env("DaemonSet", "cilium", envFrom=[{"secretRef": {"name": "tuning"}}])
    other = with_env("Deployment", "shop", envFrom=[{"secretRef": {"name": "database"}}])
    gaps = not_examined(having(with_env("Deployment", "agent", [FROM_SECRET]), whole, other))
    assert "KUBERNETES_SERVICE_HOST from Secret api" in gaps[AGENT]
    assert "Secret tuning" in gaps["DaemonSet/kube-system/cilium"]
    assert "Deployment/kube-system/shop" not in gaps


def test_nothing_but_the_place_of_an_address_enters_the_snapshot():
    config, daemonset = by_reference("calico-node", ENDPOINT)
    config["data"]["database"] = "private.example.test:5432"
    text = f"private_url: https://admin:private@{ENDPOINT}/private?token=private\nother: https://private.example.test\n"
    objects = [configmap("notes", {"a": text}), configmap("private", {"private": "private"})]
    snapshot = having(config, daemonset, *objects, agent(f"--private=https://{ENDPOINT}", PRIVATE="private")).snapshot()
    assert "ConfigMap/kube-system/notes" in snapshot
    assert "private" not in snapshot.lower().replace("private-key-file", "")


def test_a_healthy_cluster_is_searched_once_in_the_first_round():
    cluster = having(agent(**service_env(ENDPOINT)))
    readings = json.loads(cluster.snapshot())["content"]["readings"]
    assert [name for name in readings["cp1"] if name.startswith(("search", "unlisted"))] == ["search"]


def test_a_home_on_a_network_file_system_is_not_the_nodes():
    mounts = "/dev/sda1 / ext4 rw 0 0\nfiles:/home /home nfs4 rw 0 0\n/dev/sdb /home/local xfs rw 0 0\n"
    homes = ["/home/ubuntu", "/home/local", "/home/localadmin", "/home2/ubuntu"]
    assert [home for home in homes if is_shared(home, mounts)] == ["/home/ubuntu", "/home/localadmin"]


def test_copies_of_one_closed_address_have_one_cause():
    cluster = having(*by_reference("calico-node", CLOSED), agent(**service_env(CLOSED)))
    (cause,) = cluster.verify()["causes"]
    assert len(cause["findings"]) == 2


def test_the_steps_for_a_helm_release_end_with_its_values():
    config, daemonset = by_reference("other", CLOSED)
    config["metadata"].update(addons.HELM)
    change, restart, values = having(config, daemonset).verify()["findings"][0]["steps"]
    assert change["command"].endswith(f"""{{"host":"{LB_NAME}","port":"8443"}}}}'""")
    assert restart["command"] == "kubectl -n kube-system rollout restart daemonset/other"
    assert "Helm release kube-system/cilium" in values["text"]


def test_kube_vip_is_not_sent_to_the_endpoint():
    (finding,) = having(workload("DaemonSet", "kube-vip", container("main", **service_env(CLOSED)))).verify()[
        "findings"
    ]
    assert ("its own node's API server" in finding["fix"], finding["steps"]) == (True, [])
