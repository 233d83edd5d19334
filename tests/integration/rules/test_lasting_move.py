"""After a move on kubespray, its next run must find every name that the printed lines make it ask for."""

import yaml
from direct import job
from lab.system import run
from pki import SERVING


def test_a_move_adds_the_balancers_address_to_the_certificates(names):
    lab, port = names.lab, names.lab.open_port()
    for node in lab.nodes:
        names.resolve(node, lab.other_lb_host)
    inventory = {"loadbalancer_apiserver": {"address": lab.lb_host, "port": lab.lb_port}}
    inventory["apiserver_loadbalancer_domain_name"] = names.name

    def has_address(node):
        return "does match" in run("openssl", "x509", "-noout", "-in", lab.path(node, SERVING), "-checkip", address)

    address, given = lab.other_lb_host, {**inventory, "apiwire_endpoint": f"{names.name}:{port}"}
    planned = job(lab, "migrate", given, check=True)
    moved = job(lab, "migrate", given)
    assert moved.rc == 0, moved.output
    assert moved.report["inventory_lines"] == planned.report["inventory_lines"]
    lines = yaml.safe_load("\n".join(moved.report["inventory_lines"]))
    assert lines["loadbalancer_apiserver"] == {"address": address, "port": port}
    assert all(map(has_address, lab.control_plane))
    assert job(lab, "verify", inventory | lines).findings(severity="error") == []
