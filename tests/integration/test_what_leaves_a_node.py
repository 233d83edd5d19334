"""A real run saves no value that no check reads, and writes no request to the node's system log."""

import sys

import addons
import yaml
from direct import job

SECRETS = ["Correct.Horse", "Marker1", "Marker2", "Marker3"]
FLAGS = ["--user=root:Marker1", "--config=https://deploy:Marker2@git.example.test/backup.yaml"]
VARIABLES = {"bgp_peerpass": "Correct.Horse", "UPLOAD_PATH": "sftp://backup:Marker3@store.example.test/etcd"}
# Python tells an audit hook of every message that it gives to syslog.
RECORDER = """
import sys
sys.addaudithook(lambda event, args: event == "syslog.syslog" and print(args[1], file=open({log!r}, "a"), flush=True))
"""


def test_a_snapshot_is_private_and_holds_no_setting_that_no_check_reads(light):
    container = addons.container("main", *FLAGS, **VARIABLES)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "backup"}, "spec": {"containers": [container]}}
    light.path("cp1", "/etc/kubernetes/manifests/backup.yaml").write_text(yaml.safe_dump(pod))
    with addons.installed(light, [addons.workload("DaemonSet", "kube-vip-ds", container)]):
        run = job(light, "verify")
    snapshot = run.report_dir / "snapshot.json"
    text = snapshot.read_text()
    assert run.rc == 0, run.output
    assert text.count("UPLOAD_PATH") == 2
    assert [secret for secret in SECRETS if secret in text] == []
    # The running API server has this flag too.
    assert "NodeRestriction" not in text
    assert snapshot.stat().st_mode & 0o777 == 0o600


def test_no_request_reaches_the_system_log(light, tmp_path):
    log, python = tmp_path / "log", tmp_path / "python"
    (tmp_path / "sitecustomize.py").write_text(RECORDER.format(log=str(log)))
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    light.replace_in_file(
        "w1", "/etc/kubernetes/kubelet.conf", light.endpoint, f"{light.lb_host}:{light.reserve_port()}"
    )
    run = light.playbook("repair", {"ansible_python_interpreter": python}, args=["--limit", "cp1,w1"])
    assert run.changed, run.output
    # Ansible's word for a hidden value depends on its release.
    lines = log.read_text().replace("NOT_LOGGING_PARAMETER", "$REDACTED$").splitlines()
    assert set(lines) == {"Invoked with request=$REDACTED$"}
