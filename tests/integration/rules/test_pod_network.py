"""An add-on whose pods have a loopback and a resolver of their own."""

import json

from addons import container, installed, read_back, workload
from direct import job

AGENT = {"apiwire_extra_locations": [{"kind": "Deployment", "name": "agent", "server": "flags.master"}]}


def agent(server):
    main = container("main", f"--master=https://{server}")
    return [workload("Deployment", "agent", main, hostNetwork=False)]


def repaired(lab, objects):
    with installed(lab, objects):
        before, run = read_back(lab, objects), job(lab, "repair", AGENT)
        return run, json.dumps(after) if (after := read_back(lab, objects)) != before else None


def dead(lab):
    return f"{lab.lb_host}:{lab.reserve_port()}"


def test_a_shared_address_is_written_and_its_path_is_not_claimed(light):
    run, written = repaired(light, agent(dead(light)))
    assert (run.rc, light.endpoint in written) == (0, True), run.output
    assert [path for path in run.report["paths"] if path["client"] == "agent"] == []
    assert "no hostNetwork" in str(run.report["out_of_scope"])


def test_a_name_from_the_nodes_hosts_file_is_not_given_to_pods_that_lack_that_file(names):
    lab = names.lab
    for node in lab.nodes:
        names.resolve(node, lab.lb_host, pinned=True)
    run, written = repaired(lab, agent(dead(lab)))
    (finding,) = run.findings("addon-server", "error")
    assert (written, finding["repairable"], "/etc/hosts" in finding["cause"]) == (None, False, True)
