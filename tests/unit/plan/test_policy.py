"""What the filters publish is what `verify` accepts, and what `repair` and `migrate` write."""

import random
from dataclasses import replace

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.intent import intent
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.wiring import wrong_servers
from planned_cluster import BALANCER, DEAD, build

EXTERNAL = {"loadbalancer_apiserver": {"address": BALANCER, "port": 8443}}
NAMED = {**EXTERNAL, "apiserver_loadbalancer_domain_name": "lb.example.test"}
NO_PROXY = {"loadbalancer_apiserver_localhost": False}
# Each of kubespray's releases, with a Kubernetes that it installs.
RELEASES = [("2.24", "1.28"), ("2.28", "1.32"), ("2.29", "1.33"), ("2.30", "1.34"), ("2.31", "1.33"), ("2.31", "1.34")]
TOPOLOGIES = {
    "kubespray": [{}, {}, {"loadbalancer_apiserver_localhost": True}, NO_PROXY, EXTERNAL, NAMED],
    "kubeadm": [{"apiwire_endpoint": name} for name in ("lb.example.test:443", f"{BALANCER}:6443")],
}


def moves(cluster):
    """By host and client, what a run would write."""
    return {
        (copy.edit_target.place if copy.edit_target.place in cluster.nodes else None, copy.client): target
        and target.url
        for copy, target in wrong_servers(cluster).items()
    }


def generate(rng):
    installer = rng.choice(["kubespray"] * 4 + ["kubeadm"])
    shape = {"control_plane": rng.randint(1, 3), "workers": rng.randint(0, 3), "port": rng.choice([6443, 6443, 7443])}
    topology, release = rng.choice(TOPOLOGIES[installer]), rng.choice(RELEASES)
    return installer, topology, release, shape


@pytest.mark.parametrize("seed", range(2))
def test_repair_leaves_what_the_plan_gives_and_restores_it(seed):
    rng, restored = random.Random(seed), 0
    for _ in range(60):
        case = installer, topology, release, shape = generate(rng)
        built, variables = build(installer, topology, release, **shape)
        planned, hosts = built.planned(), list(built.plan["hosts"])
        limit = rng.choice([None, rng.sample(hosts, rng.randint(1, len(hosts)))])
        seen = set(limit or hosts)
        has_api, has_worker = not seen.isdisjoint(built.control_plane), not seen <= set(built.control_plane)
        told = {**variables, "apiwire_installer": installer, "apiwire_installer_version": release[0]}
        # Only a worker shows that kubespray's proxy was turned off, and only the API has kubeadm's record.
        shown = (has_worker or topology is not NO_PROXY) and (has_api or installer == "kubespray")
        variables = rng.choice([told, variables, *[{}, {}] * shown])
        assert moves(built.cluster(planned, variables, limit)) == {}, (case, variables, limit)

        examined = [key for key in planned if key[0] in seen or (has_api and not key[0])]
        broken = [key for key in examined if rng.random() < 0.4 or (key[1] == "kubelet" and seed % 2)]
        # With every one of a node's files lost, nothing but the variables can tell two releases apart.
        if variables is not told and (intact := [key for key in broken if key[1] == "scheduler"][:1]):
            broken.remove(*intact)
        cluster = built.cluster(planned | dict.fromkeys(broken, DEAD), variables, limit)
        assert moves(cluster) == {key: planned[key] for key in broken}, (case, variables, limit)
        assert not intent(cluster).disputed and not intent(cluster).candidates
        restored += len(broken)
    assert restored > 100


def test_migrate_writes_what_the_plan_gives_for_the_new_endpoint():
    rng, new = random.Random(0), {"apiwire_endpoint": "new.example.test:443"}
    for _ in range(60):
        case = installer, topology, release, shape = generate(rng)
        before, variables = build(installer, topology, release, **shape)
        after, _ = build(installer, topology | new, release, **shape)
        before = replace(before, listening=[new["apiwire_endpoint"]])
        old, expected = before.planned(), {**after.planned(), (None, "kubeadm"): "https://new.example.test:443"}
        moved = moves(before.cluster(old, rng.choice([variables, {}]) | new, job="migrate"))
        for (host, client), server in moved.items():
            assert server == expected.get((host, client), expected[None, "kubeadm"]), (case, host, client)
        for host, client in old.keys() - moved.keys():
            own = [f"https://{name}:{before.port}" for name in ("127.0.0.1", before.addresses[host])]
            assert host in before.control_plane and old[host, client] in own, (case, host, client)


@pytest.mark.parametrize(
    ("topology", "control_plane", "proxied", "returns"),
    [
        ({}, 3, ["w1", "w2"], [("w1", "kubelet"), ("w2", "kubelet"), (None, "kube-proxy")]),
        ({}, 3, ["w1"], [("w1", "kubelet")]),
        ({}, 3, [], []),
        ({}, 1, ["w1", "w2"], []),
        (NO_PROXY, 3, ["w1", "w2"], []),
        ({"apiwire_endpoint": "192.0.2.11:6443"}, 3, ["w1", "w2"], []),
    ],
)
def test_the_first_node_is_refused_only_where_a_proxy_does_better(topology, control_plane, proxied, returns):
    built = replace(build("kubespray", {}, control_plane=control_plane)[0], proxied=proxied)
    planned = built.planned()
    pinned = dict.fromkeys([("w1", "kubelet"), ("w2", "kubelet"), (None, "kube-proxy")], "https://192.0.2.11:6443")
    assert moves(built.cluster(planned | pinned, topology)) == {key: planned[key] for key in returns}


def test_naming_the_first_node_as_the_endpoint_does_not_take_workers_off_their_proxies():
    built, variables = build("kubespray", {"apiwire_endpoint": "192.0.2.11:6443"})
    expected = {("w1", "kubelet"): "https://localhost:6443", (None, "kube-proxy"): "https://127.0.0.1:6443"}
    assert expected.items() <= built.planned().items()
    assert moves(built.cluster(built.planned() | dict.fromkeys(expected, DEAD), variables)) == expected


def test_a_proxy_that_was_left_running_draws_no_client_from_the_load_balancer():
    built = replace(build("kubespray", NAMED)[0], proxied=["w1", "w2"])
    for variables in (NAMED, {}, {"apiwire_installer": "kubespray"}):
        for limit in (None, ["w1"]):
            cluster = built.cluster(built.planned() | {("w1", "kubelet"): DEAD}, variables, limit)
            assert moves(cluster) == {("w1", "kubelet"): "https://lb.example.test:8443"}


def test_an_unnamed_load_balancer_may_have_either_releases_address():
    """A cluster that was upgraded past 2.29 keeps the old name in the places that kubespray never rewrites."""
    built = replace(build("kubespray", EXTERNAL, ("2.28", "1.32"))[0], listening=[f"{BALANCER}:8443"])
    mixed = built.planned() | {("w1", "kubelet"): f"https://{BALANCER}:8443"}
    cluster = built.cluster(mixed, EXTERNAL)
    assert (intent(cluster).disputed, moves(cluster)) == (False, {})
    assert intent(built.cluster(mixed, {**EXTERNAL, "apiwire_installer_version": "2.31"})).disputed
    assert intent(built.cluster(mixed, {"apiwire_endpoint": f"{BALANCER}:8443", **EXTERNAL})).disputed
