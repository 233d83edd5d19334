"""A saved snapshot gives the findings of its run, and the slices of a run give those of the whole."""

import json
from pathlib import Path

import addons
import pytest
from direct import job, judge_snapshots
from lab import faults
from lab.base import CLUSTER_INFO, KUBE_PROXY


def snapshot(run):
    return run.report_dir / "snapshot.json"


def verdict(run):
    """All of a report but the backends, which a load balancer picks anew for each connection."""
    found = {key: run.report[key] for key in ("passed", "summary", "endpoint", "nodes", "findings", "out_of_scope")}
    return {**found, "paths": [{**path, "backends": None} for path in run.report["paths"]]}


def slices(lab, *limits, variables=None):
    return [snapshot(job(lab, "verify", variables, limit=limit.split(","))) for limit in limits]


@pytest.fixture
def proxy_pod(light):
    """With it, the node authorizer lets w1's kubelet read the kube-proxy ConfigMap, as on a real cluster."""
    volumes = [{"name": "config", "configMap": {"name": "kube-proxy"}}]
    spec = {"nodeName": "w1", "serviceAccountName": "kube-proxy", "volumes": volumes}
    spec["containers"] = [{"name": "main", "image": "lab.test/none"}]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kube-proxy-w1"}, "spec": spec}
    light.kubectl("create", "-n", "kube-system", "--validate=false", "-f", "-", input=json.dumps(pod))
    yield
    light.kubectl("delete", "-n", "kube-system", "pod/kube-proxy-w1", "--force", "--grace-period=0")


def test_a_snapshot_gives_the_same_findings_with_no_cluster(light):
    faults.kube_proxy_on_loopback(light)
    live = job(light, "verify")
    saved = snapshot(live).read_bytes()
    light.close_port(light.lb_port)

    # The snapshot lies in the directory that the new reports go to.
    variables = {"apiwire_snapshots": snapshot(live), "apiwire_report_dir": live.report_dir}
    later = light.playbook("verify", variables, inventory={"all": {"hosts": {}}})
    assert later.rc == 2, later.output
    assert verdict(later) == verdict(live)
    assert later.findings("kube-proxy-server", "error")
    assert "It was not contacted" in later.output
    assert snapshot(live).read_bytes() == saved

    accepted = judge_snapshots(light.directory, [snapshot(live)], {"apiwire_ignore": "kube-proxy-server"})
    assert accepted.rc == 0, accepted.output
    other = judge_snapshots(light.directory, [snapshot(live)], {"apiwire_endpoint": f"{light.other_lb_host}:1"})
    assert "take a new snapshot" in other.report["error"]


def test_healthy_slices_pass_and_a_missing_one_is_out_of_scope(light):
    first, second, third = slices(light, "w2", "cp2,w1", "cp1")
    merged = judge_snapshots(light.directory, [first, second, third])
    assert merged.rc == 0, merged.output
    assert verdict(merged) == verdict(job(light, "verify"))
    partial = judge_snapshots(light.directory, [second, third])
    (left_out,) = (entry for entry in partial.report["out_of_scope"] if entry["subject"] == "node")
    assert (left_out["reason"], left_out["hosts"]) == ("These nodes were not part of the run.", ["w2"])


def test_a_slice_of_workers_probes_the_addresses_that_only_the_api_holds(light, proxy_pod):
    faults.kube_proxy_on_loopback(light)
    light.replace_in_configmap(*CLUSTER_INFO, light.endpoint, f"{light.lb_host}:{light.reserve_port()}")
    light.replace_in_file("w2", "/etc/kubernetes/kubelet.conf", light.endpoint, light.api_server("cp2"))
    whole = job(light, "verify")
    assert {"kube-proxy-server", "cluster-info-server", "kubeconfig-server"} <= {
        one["rule"] for one in whole.findings()
    }
    assert verdict(judge_snapshots(light.directory, slices(light, "w1,w2", "cp1,cp2"))) == verdict(whole)


def test_a_slice_of_workers_learns_the_addons_addresses_from_its_own_pods(light):
    def other(port):
        return f"{light.lb_host}:{port}"

    objects = [
        *addons.cilium(other(light.open_port()), {"k8s-api-server-urls": f"https://{light.api_server('cp2')}"}),
        *addons.calico(other(light.reserve_port()), FELIX_TOKEN="not-for-a-snapshot"),
        *addons.kube_router(other(light.open_port())),
        *addons.konnectivity(other(light.reserve_port())),
        addons.workload("Deployment", "agent", addons.container("main", API=f"https://{other(light.open_port())}")),
    ]
    bystander = addons.workload("DaemonSet", "shop", addons.container("main", SHELF="not-for-a-snapshot"))
    location = {"kind": "Deployment", "name": "agent", "server": "env[?name=='API'].value"}
    variables = {"apiwire_extra_locations": [location]}
    with addons.installed(light, [*objects, *addons.pods([*objects, bystander], "w1")]):
        whole, parts = job(light, "verify", variables), slices(light, "w1,w2", "cp1,cp2", variables=variables)
    assert {"addon-server", "konnectivity-server"} <= {one["rule"] for one in whole.findings()}
    assert verdict(judge_snapshots(light.directory, parts)) == verdict(whole)
    assert "not-for-a-snapshot" not in parts[0].read_text()


def test_what_a_slice_could_not_learn_is_unknown(light):
    # No pod mounts this ConfigMap, so no kubelet may read it.
    other = f"{light.lb_host}:{light.open_port()}"
    light.replace_in_configmap(*KUBE_PROXY, light.endpoint, other)
    merged = judge_snapshots(light.directory, slices(light, "w1,w2", "cp1,cp2"))
    (gap,) = merged.findings("snapshot-incomplete", "unknown")
    assert (gap["subject"], gap["hosts"]) == (f"https://{other}", ["w1", "w2"])
    assert {path["status"] for path in merged.report["paths"] if path["server"] == gap["subject"]} == {
        "stale",
        "unchecked",
    }


def test_snapshots_of_two_clusters_are_not_merged(light):
    stored = Path(__file__).parents[1] / "unit/reports/data/format-1/snapshot.json"
    run = judge_snapshots(light.directory, [stored, *slices(light, "cp2")])
    assert "are of different clusters" in run.report["error"]
