"""A suggested command, pasted into a shell, keeps the scope and the variables of the run that printed it."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.context import Context
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine.start import read_given
from support import server_of

KUBELET = "/etc/kubernetes/kubelet.conf"


def paste(lab, command, directory):
    env = lab.ansible_environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(
        ["bash", "-c", command], cwd=directory, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_pasting_the_next_command_repairs_nothing_that_was_left_out(light, tmp_path):
    stale = f"{light.lb_host}:{light.open_port()}"
    for node in ("cp1", *light.workers):
        light.replace_in_file(node, KUBELET, server_of(light, node), f"https://{stale}")
    inventory = light.inventory()
    inventory["all"]["vars"]["apiwire_step_timeout"] = 170
    (tmp_path / "my hosts.json").write_text(json.dumps(inventory))
    variables = {
        "apiwire_ignore": ["kubeconfig-server:cp1", "kubeconfig-server:it's $HOME"],
        "apiwire_report_dir": str(tmp_path / "the report"),
        "apiwire_access_proxy_url": "http://user:hunter2@127.0.0.1:1",
    }
    limit = ["--limit", "all:!w2:!cp2"]
    run = light.playbook("verify", variables, inventory=tmp_path / "my hosts.json", args=limit)
    command = run.report["next"].removesuffix(" --check --diff")
    assert command in run.output
    assert "hunter2" not in run.output and "apiwire_step_timeout" not in command

    # A relative path in the command starts from a run's own directory.
    paste(light, command, tempfile.mkdtemp(dir=light.directory))
    servers = {node: server_of(light, node).removeprefix("https://") for node in ("cp1", *light.workers)}
    assert servers == {"cp1": stale, "w1": light.endpoint, "w2": stale}
    undo = shlex.split(run.report["rollback"])
    assert undo[undo.index("--limit") + 1] == limit[1]


def words(job, extra_vars, **chosen):
    given, withheld = read_given(extra_vars, extra_vars, {})
    return shlex.split(Context("verify", 0, given=given).command(job, **chosen))[3::2], withheld


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("apiwire_access_proxy_url", "user:hunter2@proxy.example.test:3128"),
        ("apiwire_kubeadm_config", {"kind": "InitConfiguration", "certificateKey": "hunter2"}),
        ("apiwire_pharos_config", "hosts: [{password: hunter2}]"),
        ("apiwire_kubeconfig", "users:\n- user: {token: hunter2}"),
    ],
)
def test_what_may_be_secret_is_named_and_not_repeated(name, value):
    assert words("access", {name: value, "ansible_become_password": "hunter2"}) == ([], [name])


def test_a_command_has_only_the_variables_that_bear_on_it():
    manifest = "{{ lookup('file', 'cluster.yaml') }}"
    extra = {"apiwire_endpoint": "[2001:db8::1]:443", "apiwire_force": "true", "apiwire_kops_manifest": manifest}
    extra |= {"apiwire_access_minutes": 5, "loadbalancer_apiserver_localhost": False}
    shared = [json.dumps({name: extra[name]}) for name in ("apiwire_kops_manifest", "loadbalancer_apiserver_localhost")]
    assert words("repair", extra)[0] == ["apiwire_endpoint=[2001:db8::1]:443", *shared]
    assert words("migrate", extra, endpoint="new:443")[0] == [*shared, "apiwire_endpoint=new:443"]
    assert words("rollback", extra, run_id="7")[0] == [*shared, "apiwire_run_id=7"]
