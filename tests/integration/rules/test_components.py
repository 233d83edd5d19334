"""Nodes that have lost a kubeconfig or a static pod, and the steps that bring them back."""

import pytest
from direct import job

ETC = "/etc/kubernetes"


@pytest.mark.long
def test_the_steps_bring_back_a_kubelet_and_a_scheduler(full):
    full.run("w1", "sh", "-c", f"systemctl stop kubelet && rm {ETC}/kubelet.conf")
    full.path("w1", f"{ETC}/admin.conf").write_text(full.path("cp1", f"{ETC}/admin.conf").read_text())
    full.run("cp2", "rm", f"{ETC}/manifests/kube-scheduler.yaml", f"{ETC}/scheduler.conf")
    full.wait_for("the scheduler to end", lambda: not full.pids("cp2", "kube-scheduler"), 90)

    run = job(full, "verify")
    findings = run.findings("component-missing")
    assert (run.rc, [finding["hosts"] for finding in findings]) == (2, [["cp2"], ["w1"]]), run.output
    assert run.findings(severity="error") == findings, run.output

    for finding in findings:
        for step in finding["steps"]:
            full.run(finding["hosts"][0], "sh", "-ec", step["command"])
    full.wait_until_healthy()
    full.check_service()
    run = job(full, "verify")
    assert run.rc == 0, run.output
