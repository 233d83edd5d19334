"""Given the printed lines, kubespray must keep every client where it is, and want no name that is not issued."""

from dataclasses import replace

import pytest
import yaml
from ansible_collections.apiwire.k8s.plugins.plugin_utils._jobs.inventory_lines import with_inventory_lines
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.outcome import Outcome
from planned_cluster import BALANCER, build

NAMES = "supplementary_addresses_in_ssl_keys"
OLD = {
    "loadbalancer_apiserver": {"address": "192.0.2.99", "port": 8443},
    "apiserver_loadbalancer_domain_name": "old.example.test",
    "loadbalancer_apiserver_localhost": False,
}
NEW = {
    **OLD,
    "loadbalancer_apiserver": {"address": BALANCER, "port": 443},
    "apiserver_loadbalancer_domain_name": "new.example.test",
}


def printed(built, variables, job="migrate", changes=({},), **context):
    cluster = built.cluster(built.planned(), variables, job=job, **context)
    outcome = with_inventory_lines(Outcome(cluster, changes=list(changes)))
    lines = outcome.details["inventory_lines"]
    assert [note.strip() for note in outcome.notes[1:-1]] == lines
    return lines


def followed(inventory, lines):
    assert lines[0] == "# group_vars/k8s_cluster"
    removed = {line.split()[2].rstrip(",") for line in lines if line.startswith("# Remove ")}
    return {name: value for name, value in inventory.items() if name not in removed} | yaml.safe_load("\n".join(lines))


def assert_lasts(built, inventory, release):
    again, _ = build("kubespray", inventory, release)
    assert again.planned() == built.planned()
    for host, entry in again.plan["hosts"].items():
        assert set(entry["cert_sans"]) <= set(built.plan["hosts"][host]["cert_sans"])


@pytest.mark.parametrize("release", [("2.28", "1.32"), ("2.30", "1.34"), ("2.31", "1.34")])
@pytest.mark.parametrize(
    ("job", "inventory", "given", "now"),
    [
        ("migrate", {}, {"apiwire_endpoint": "new.example.test:443"}, NEW),
        ("migrate", OLD, {"apiwire_endpoint": "new.example.test:443"}, NEW),
        ("migrate", OLD, {"apiwire_endpoint": "localhost:6443"}, {}),
        ("repair", OLD, {"apiwire_endpoint": "new.example.test:443"}, NEW),
        ("repair", {**NEW, NAMES: ["gone.example.test"]}, {"apiwire_retire_sans": "gone.example.test"}, NEW),
        ("rollback", OLD, {}, {}),
    ],
)
def test_the_lines_last(release, job, inventory, given, now):
    built, _ = build("kubespray", now, release)
    built = replace(built, listening=["old.example.test:8443"] if job == "rollback" else [])
    lasting = followed(inventory, printed(built, inventory | given, job))
    assert_lasts(built, lasting, release)
    assert printed(built, lasting | given, job) == []


def test_names_that_were_asked_for_are_kept():
    built, _ = build("kubespray", {**NEW, NAMES: ["kubernetes.example.test", "added.example.test"]})
    inventory = {**NEW, NAMES: ["kubernetes.example.test"]}
    lines = printed(built, {**inventory, "apiwire_extra_sans": "added.example.test"}, "repair")
    assert lines[1:] == [f'{NAMES}: ["kubernetes.example.test", "added.example.test"]']


def test_an_address_that_no_certificate_has_is_not_given_to_kubespray():
    built, _ = build("kubespray", {"apiwire_endpoint": "new.example.test:443"})
    lasting = followed({}, printed(built, {"apiwire_endpoint": "new.example.test:443"}, "repair"))
    assert lasting["loadbalancer_apiserver"] == {"address": "new.example.test", "port": 443}
    assert_lasts(built, lasting, ("2.31", "1.34"))


def test_an_ipv6_address_is_kept_out_of_the_variables_that_kubespray_writes_without_brackets():
    given = {"apiwire_endpoint": "[2001:db8::1]:443"}
    built, _ = build("kubespray", given)
    lines = printed(built, OLD | given)
    lasting = followed(OLD, lines)
    assert "loadbalancer_apiserver" not in lasting and lasting["loadbalancer_apiserver_localhost"] is False
    assert (lasting["kube_apiserver_endpoint"], lasting[NAMES]) == ("https://[2001:db8::1]:443", ["2001:db8::1"])
    assert built.cluster(built.planned(), lasting).context.declared.problems == []
    assert "DNS name" in "".join(lines)


@pytest.mark.parametrize("now", [{}, NEW])
def test_a_job_that_leaves_the_inventory_right_prints_nothing(now):
    built, inventory = build("kubespray", now)
    assert printed(built, inventory, "repair") == printed(built, {}, "repair") == []
    assert printed(built, inventory, "rollback") == printed(built, OLD, "repair", changes=[]) == []


def test_plain_kubeadm_gets_lines_only_for_its_own_variables():
    built, given = build("kubeadm", {"apiwire_endpoint": "new.example.test:443"})
    assert printed(built, given) == printed(built, given, inventory_endpoint="new.example.test:443") == []
    lines = printed(built, given, inventory_endpoint="old.example.test:8443")
    assert yaml.safe_load("\n".join(lines)) == {"apiwire_endpoint": "new.example.test:443"}
    config = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "controlPlaneEndpoint": "old:443"}
    assert "controlPlaneEndpoint" in printed(built, {**given, "apiwire_kubeadm_config": config})[1]
