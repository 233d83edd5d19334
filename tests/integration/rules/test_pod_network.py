"""An add-on whose pods have a loopback and a resolver of their own."""

import json

import pytest
from addons import container, installed, read_back, workload
from direct import job
from lab.bystanders import NGINX, local_proxy
from support import failing

AGENT = {"apiwire_extra_locations": [{"kind": "Deployment", "name": "agent", "server": "flags.master"}]}


def agent(server, *sidecars, **pod):
    main = container("main", f"--master=https://{server}")
    return [workload("Deployment", "agent", main, *sidecars, **{"hostNetwork": False, **pod})]


def repaired(lab, objects, variables=None):
    with installed(lab, objects):
        before, run = read_back(lab, objects), job(lab, "repair", {**AGENT, **(variables or {})})
        return run, json.dumps(after) if (after := read_back(lab, objects)) != before else None


def dead(lab):
    return f"{lab.lb_host}:{lab.reserve_port()}"


def test_a_shared_address_is_written_and_its_path_is_not_claimed(light):
    run, written = repaired(light, agent(dead(light)))
    assert (run.rc, light.endpoint in written) == (0, True), run.output
    assert [path for path in run.report["paths"] if path["client"] == "agent"] == []
    assert "no hostNetwork" in str(run.report["out_of_scope"])


@pytest.mark.parametrize("on_host", [False, True])
def test_a_name_from_the_nodes_hosts_file_goes_only_to_pods_that_get_that_file(names, on_host):
    lab = names.lab
    for node in lab.nodes:
        names.resolve(node, lab.lb_host, pinned=True)
    run, written = repaired(lab, agent(dead(lab), hostNetwork=on_host))
    if on_host:
        assert (run.rc, names.endpoint in written) == (0, True), run.output
    else:
        (finding,) = run.findings("addon-server", "error")
        assert (written, finding["repairable"], "/etc/hosts" in finding["cause"]) == (None, False, True)


def test_loopback_is_wrong_off_the_hosts_network_even_where_every_node_serves_it(light):
    port = light.reserve_port()
    with local_proxy(light, "w1", NGINX, port, [light.endpoint]):
        run, written = repaired(light, agent(f"127.0.0.1:{port}"))
        assert (run.rc, light.endpoint in written) == (0, True), run.output
        with installed(light, agent(f"127.0.0.1:{port}")):
            assert "each pod itself" in job(light, "verify", AGENT).findings("addon-server", "error")[0]["cause"]


@pytest.mark.parametrize(
    "objects",
    [
        agent("127.0.0.1:1", container("proxy")),
        agent("front.proxies.svc:443"),
        agent("front.proxies.svc.cluster.local"),
    ],
    ids=["sidecar", "service", "full name"],
)
def test_what_only_pods_can_reach_is_left_alone(names, objects):
    run, written = repaired(names.lab, objects)
    assert (run.rc, written) == (0, None), run.output
    assert "no node can reach as its pods do" in str(run.report["out_of_scope"])


@pytest.mark.parametrize(
    ("pod", "judged"),
    [
        ({}, False),
        ({"dnsPolicy": "Default"}, True),
        ({"hostNetwork": True}, True),
        ({"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}, False),
        ({"dnsPolicy": "Default", "hostAliases": [{"ip": "127.0.0.19", "hostnames": ["api.inside.test"]}]}, False),
    ],
)
def test_a_name_that_nodes_lack_is_wrong_only_for_pods_with_the_nodes_resolver(names, pod, judged):
    run, written = repaired(names.lab, agent("api.inside.test:443", **pod))
    assert bool(written) == judged, run.output
    assert [rule for rule, *_ in failing(run)] == ([] if judged else ["addon-server"])
    assert run.findings("addon-server", "error") == []
