"""Ansible's private API, on the installed ansible-core's own objects."""

import ast
import json
from inspect import signature

import pytest
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.playbook.play import Play
from ansible.playbook.play_context import PlayContext
from ansible.plugins.loader import connection_loader
from ansible.template import Templar
from ansible.vars.hostvars import HostVars
from ansible.vars.manager import VariableManager
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base import compat
from lab.collection import CHECKOUT

INVENTORY = """
workers:
  hosts:
    w1: {colour: red, label: "{{ colour }}-{{ inventory_hostname }}"}
others:
  hosts:
    bastion:
empty:
  vars: {size: large}
"""
PLAY = """
hosts: all
strategy: ansible.builtin.free
vars: {from_play: "{{ label }}!"}
tasks: [{ansible.builtin.ping: {}}]
"""
PUBLIC_MODULES = (
    "ansible.constants",
    "ansible.errors",
    "ansible.module_utils.",
    "ansible.plugins.action.ActionBase",
    "ansible.plugins.lookup.LookupBase",
    "ansible.release",
    "ansible.utils.display",
)
# Without an underscore, but no part of what Ansible offers to plugins.
INTERNAL = {"get_variable_manager", "get_play", "get_vars", "get_groups", "copy_with_new_env", "set_option"}
NAMED_TUPLE = {"_asdict", "_replace", "_fields"}


class Run:
    """What ansible-playbook sets up, with `-e colour=blue`."""

    def __init__(self, directory):
        (directory / "hosts.yml").write_text(INVENTORY)
        (directory / "play.yml").write_text(PLAY)
        (directory / "group_vars").mkdir()
        (directory / "group_vars/absent.json").write_text(json.dumps({"shape": "round"}))
        loader = DataLoader()
        inventory = InventoryManager(loader, [str(directory / "hosts.yml")])
        manager = VariableManager(loader, inventory)
        manager._extra_vars = {"colour": "blue"}
        self.hostvars, self.templar = HostVars(inventory, manager, loader), Templar(loader)
        # From 2.19 on, only what comes from a trusted source is a template.
        trusted = (
            {"trusted_as_template": True}
            if "trusted_as_template" in signature(loader.load_from_file).parameters
            else {}
        )
        play = Play.load(loader.load_from_file(str(directory / "play.yml"), **trusted), manager, loader)
        self.task = play.tasks[0].block[0]


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def ssh(**variables):
    connection = connection_loader.get("ssh", PlayContext())
    connection.set_options(var_options={"ansible_ssh_args": "-C", **variables})
    return connection


def test_a_tasks_variables_on_another_host_include_the_plays_and_the_extra_ones(run):
    assert compat.task_variables(run.task, run.templar, "w1")["from_play"] == "blue-w1!"


def test_the_inventorys_variables_include_neither(run):
    variables = compat.inventory_variables(run.task, run.templar, "w1")
    assert (variables["label"], "from_play" in variables) == ("red-w1", False)
    assert compat.extra_vars(run.task) == {"colour": "blue"}


def test_the_strategy_is_named_without_its_collection(run):
    assert compat.strategy(run.task) == "free"


def test_regrouped_hosts_get_the_variables_of_their_new_groups_and_the_inventory_stays(run):
    def groups_for(names):
        return ["empty", "absent"] if "workers" in names else []

    hostvars = compat.regrouped(run.hostvars, groups_for, lambda variables: variables.setdefault("port", 1))
    added = {"size": "large", "shape": "round", "port": 1}
    assert {name: hostvars["w1"][name] for name in added} == added
    assert [name for name in added if name in hostvars["bastion"] or name in run.hostvars["w1"]] == []
    assert compat.regrouped({"w1": {}}, groups_for, print) is None


def test_a_hosts_templates_can_be_read_as_they_were_written(run):
    assert compat.unevaluated(run.hostvars["w1"])["label"] == "{{ colour }}-{{ inventory_hostname }}"
    assert compat.unevaluated({"label": "red"}) is None


def test_a_new_connection_has_no_temporary_directory():
    assert compat.remote_tmp_dir(ssh()) is None


@pytest.mark.parametrize(
    ("ansible_timeout", "seconds", "arguments"),
    [
        (300, 30, "-o ConnectionAttempts=1 -o ConnectTimeout=30 -C -o ServerAliveInterval=30"),
        (10, 30, "-o ConnectionAttempts=1 -C -o ServerAliveInterval=30"),
        (300, 0, "-C"),
    ],
)
def test_ssh_is_told_to_give_up_on_a_dead_host(ansible_timeout, seconds, arguments):
    connection = ssh(ansible_ssh_timeout=ansible_timeout)
    compat.set_timeouts(connection, seconds)
    assert connection.get_option("ssh_args") == arguments


def private_uses(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [package + alias.name for alias in node.names]
            yield from (name for name in names if name.startswith("ansible.") and not name.startswith(PUBLIC_MODULES))
        elif isinstance(node, ast.Attribute):
            private = node.attr.startswith("_") and not node.attr.endswith("__") and node.attr not in NAMED_TUPLE
            # What ActionBase gives its subclasses is reached through `self`.
            if node.attr in INTERNAL or (private and ast.unparse(node.value) not in ("self", "cls", "super()")):
                yield ast.unparse(node)


def test_no_other_file_uses_the_private_api():
    on_nodes = CHECKOUT / "plugins/module_utils"
    paths = [path for path in CHECKOUT.glob("plugins/**/*.py") if path.parent != on_nodes]
    uses = {str(path.relative_to(CHECKOUT)): names for path in paths if (names := list(private_uses(path)))}
    assert list(uses) == ["plugins/plugin_utils/_base/compat.py"], uses
