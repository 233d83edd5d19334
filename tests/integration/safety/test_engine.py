"""Silence is a failure, the lock holds for a whole run, and changes are reported whatever goes wrong."""

import json
import os

from direct import job
from lab import faults
from lab.base import KUBE_PROXY
from lab.system import write
from support import contents, server_of, shared

# A local connection with the name and the option of AWS Systems Manager's.
SSM = """
DOCUMENTATION = '''
name: aws_ssm
options: {ssm_timeout: {default: 60, type: int}}
extends_documentation_fragment: [connection_pipelining]
'''
from ansible.plugins.connection import local

class Connection(local.Connection):
    transport = "community.aws.aws_ssm"

    def exec_command(self, *arguments, **options):
        with open(%r, "a") as seen:
            print(self.get_option("ssm_timeout"), file=seen)
        return super().exec_command(*arguments, **options)
"""


def working_directory(lab):
    return max(lab.directory.glob("direct-*/context"), key=lambda path: path.stat().st_mtime_ns).parent


def test_a_task_that_fails_inside_ansible_stops_the_run(light):
    """Once w1 holds the lock, Ansible cannot load its connection, and our code is not called for it again."""
    inventory, before = light.inventory(), contents(light)
    lock = light.path("w1", "/var/lib/apiwire/lock.json")
    connection = f"{{{{ 'no_such_plugin' if '{lock}' is exists else 'local' }}}}"
    inventory["all"]["children"]["kube_node"]["hosts"]["w1"]["ansible_connection"] = connection
    run = light.playbook("migrate", {"apiwire_endpoint": f"{light.lb_host}:{light.open_port()}"}, inventory=inventory)
    assert run.rc != 0
    assert "on w1: its task gave no reply" in run.report["error"], run.output
    assert contents(light) == before


def test_a_connection_that_ends_commands_after_a_minute_is_given_longer(light, tmp_path):
    write(tmp_path / "aws_ssm.py", SSM % str(tmp_path / "seen"))
    environment = {"ANSIBLE_CONNECTION_PLUGINS": str(tmp_path)}
    run = light.playbook("verify", {"ansible_connection": "aws_ssm"}, env=environment)
    assert run.rc == 0, run.output
    assert min(map(int, (tmp_path / "seen").read_text().split())) > 3600


def test_a_replay_that_differs_stops_the_run_and_still_tells_what_was_changed(light):
    before, new = contents(light), f"{light.lb_host}:{light.open_port()}"

    def change_the_settings(title):
        if title.endswith("on w2"):
            path = working_directory(light) / "context"
            context = json.loads(path.read_text())
            context["settings"]["step_timeout"] += 1
            path.write_text(json.dumps(context))

    run = job(light, "migrate", {"apiwire_endpoint": new}, before_round=change_the_settings)
    assert (run.rc, run.changed) == (2, 1)
    assert "came out differently" in run.report["error"]
    assert {"w1", "w2"} <= {change["host"] for change in run.report["changes"] if change["status"] == "done"}
    assert run.report["run_id"] in run.report["rollback"]
    lock = json.loads(light.path("cp1", "/var/lib/apiwire/lock.json").read_text())
    assert (job(light, "rollback", {"apiwire_break_lock": lock["id"]}).rc, contents(light)) == (0, before)


def test_an_error_in_the_last_examination_loses_neither_the_changes_nor_the_lock(light):
    wrong = faults.kube_proxy_on_first_node(light)

    def answer_nonsense(title):
        if title == "Examine the nodes again":
            for request in working_directory(light).glob("*.request.*"):
                if not (reply := request.with_name(request.name.replace("request", "reply"))).exists():
                    reply.write_text(json.dumps({"at": 0, "readings": {"survey": {"kubeconfigs": {"kubelet": 1}}}}))

    run = job(light, "repair", before_round=answer_nonsense)
    assert run.rc == 2
    assert "did not expect: KeyError" in run.report["error"]
    assert [(one["subject"], one["status"]) for one in run.report["changes"]] == [
        ("ConfigMap/kube-system/kube-proxy", "done")
    ]
    assert run.report["run_id"] in run.report["rollback"]
    assert job(light, "rollback").rc == 0
    assert wrong in shared(light, KUBE_PROXY)


def test_the_control_plane_stays_locked_while_a_run_is_busy_on_workers(light):
    new, others = f"{light.lb_host}:{light.open_port()}", []

    def second_operator(title):
        if title.endswith("on w2"):
            for node in light.control_plane:
                lock = light.path(node, "/var/lib/apiwire/lock.json")
                os.utime(lock, (lock.stat().st_mtime - 600,) * 2)
            variables = {"apiwire_endpoint": light.endpoint, "apiwire_accept_unchecked": "all"}
            others.extend(job(light, "migrate", variables, limit=limit) for limit in (light.control_plane, None))

    run = job(light, "migrate", {"apiwire_endpoint": new}, before_round=second_operator)
    assert ["holds the lock for migrate run" in other.report["error"] for other in others] == [True, True]
    assert run.rc == 0, run.output
    assert server_of(light, "cp1", "admin.conf") == f"https://{new}"
