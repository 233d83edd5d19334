"""Copies that hide, on real programs. The permutations are in tests/unit/checks/test_unlisted.py."""

import json

import addons
import pytest
from addons import configmap, container, installed, read_back, service_env, workload
from direct import job
from following import follow
from lab.extensions.access import api_alone
from lab.system import LabError

RULE = "unlisted-copy"
ADMIN_CONF = "/etc/kubernetes/admin.conf"


def test_a_move_follows_references_and_waits_for_what_it_cannot_move(light):
    old, new = light.endpoint, f"{light.lb_host}:{light.open_port()}"
    longer = f"other: https://1{old}\nanother: https://{old}0\n"
    volumes = [{"name": "config", "configMap": {"name": "antrea-config"}}]
    hidden = [
        configmap("antrea-config", {"antrea-agent.conf": f'kubeAPIServerOverride: "https://{old}"\n{longer}'}),
        addons.of_kind("CronJob", "backup", container("main", f"--server=https://{old}", PASSWORD="hunter2")),
        addons.of_kind("StatefulSet", "store", container("main", **service_env(old))),
    ]
    referring = addons.by_reference("calico-node", old)
    secret = {"name": "KUBERNETES_SERVICE_HOST", "valueFrom": {"secretKeyRef": {"name": "api", "key": "host"}}}
    sealed = workload("Deployment", "sealed", {**container("main"), "env": [secret]})
    everything = [
        *hidden,
        *referring,
        sealed,
        workload("DaemonSet", "antrea-agent", container("main"), volumes=volumes),
    ]
    subjects = sorted(f"{item['kind']}/kube-system/{item['metadata']['name']}" for item in hidden)
    with installed(light, everything):
        for healthy in (job(light, "verify"), job(light, "verify", **api_alone(light, least=True))):
            assert (healthy.rc, healthy.findings(RULE)) == (0, []), healthy.output
            assert set(subjects) <= {gap["subject"] for gap in healthy.report["out_of_scope"]}
            assert "hunter2" not in (healthy.report_dir / "snapshot.json").read_text()

        planned = job(light, "migrate", {"apiwire_endpoint": new}, check=True)
        assert sorted(finding["subject"] for finding in planned.findings(RULE)) == subjects, planned.output
        moved = job(light, "migrate", {"apiwire_endpoint": new})
        assert sorted(finding["subject"] for finding in moved.findings(RULE, "warning")) == subjects, moved.output
        (entry,) = moved.report["old_endpoints"]
        assert not entry["can_close"]
        assert all(subject in " ".join(entry["reasons"]) for subject in [*subjects, "sealed may take it from a Secret"])
        after = read_back(light, referring)
        assert "{host}:{port}".format(**after["settings"]) == new
        assert "restartedAt" in json.dumps(after["calico-node"])

        light.close_port(light.lb_port)
        broken = job(light, "verify")
        assert [finding["subject"] for finding in broken.findings(RULE, "error")] == [subjects[0], subjects[2]]
        for finding in broken.findings(RULE):
            follow(light, finding)
        text = read_back(light, hidden)["antrea-config"]["antrea-agent.conf"]
        assert text == f'kubeAPIServerOverride: "https://{new}"\n{longer}'
        looked_into = f"{RULE}:Deployment/kube-system/sealed"
        again = job(light, "migrate", {"apiwire_endpoint": new, "apiwire_ignore": looked_into})
        assert [entry["can_close"] for entry in again.report["old_endpoints"]] == [True], again.output
        assert again.findings(RULE) == []


def test_a_server_with_no_scheme_is_plain_http(light):
    ask = ["cp1", light.programs / "kubectl", f"--kubeconfig={light.path('cp1', ADMIN_CONF)}", "get", "--raw=/api"]
    light.replace_in_file("cp1", ADMIN_CONF, "server: https://", "server: ")
    with pytest.raises(LabError, match=r"BadRequest|HTTP request"):
        light.run(*ask)
    (finding,) = job(light, "verify").findings(severity="error")
    assert (finding["rule"], "lacks https://" in finding["cause"]) == ("kubeconfig-server", True)
    assert job(light, "repair").rc == 0
    assert "APIVersions" in light.run(*ask)
