"""What each plugin and role says of itself matches what it takes."""

import ast
import importlib
import inspect
import re
import runpy
from dataclasses import asdict

import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.loader import fragment_loader
from ansible.utils.plugin_docs import get_docstring
from ansible_collections.apiwire.k8s.plugins.filter.plan import FilterModule
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base import settings
from lab.collection import CHECKOUT

PLUGINS = CHECKOUT / "plugins"
MODULES = sorted(path.stem for path in PLUGINS.glob("modules/*.py"))
PUBLIC = [name for name in MODULES if not name.startswith("internal_")]


def documentation(name):
    path = PLUGINS / f"modules/{name}.py"
    return get_docstring(str(path), fragment_loader, collection_name="apiwire.k8s", plugin_type="module")[:3]


def arguments(name):
    """The spec that the action plugin validates with, or else the one that the module gives AnsibleModule."""
    if (PLUGINS / f"action/{name}.py").exists():
        return importlib.import_module(f"ansible_collections.apiwire.k8s.plugins.action.{name}").ActionModule.OPTIONS
    nodes = ast.walk(ast.parse((PLUGINS / f"modules/{name}.py").read_text()))
    (call,) = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "AnsibleModule")
    return ast.literal_eval(call.args[0])


def shape(options):
    return {
        name: (
            one["type"],
            one.get("elements"),
            one.get("required", False),
            one.get("default"),
            [*one.get("choices", [])],
        )
        for name, one in options.items()
    }


def tasks_in(items):
    for task in items:
        yield task
        for key in ("tasks", "block"):
            yield from tasks_in(task.get(key, []))


@pytest.mark.parametrize("name", MODULES)
def test_a_module_documents_the_arguments_that_it_takes(name):
    described, examples, returned = documentation(name)
    assert shape(described["options"]) == shape(arguments(name))
    assert yaml.safe_load(examples)
    assert returned


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_states_its_modes_and_has_valid_examples(name):
    described, examples, _ = documentation(name)
    assert described["attributes"]["check_mode"]["support"] == "full"
    assert described["attributes"]["diff_mode"]["support"] in ("full", "N/A")
    key = f"apiwire.k8s.{name}"
    uses = [task[key] or {} for task in tasks_in(yaml.safe_load(examples)) if key in task]
    assert uses
    for given in uses:
        assert ArgumentSpecValidator(arguments(name)).validate(given).error_messages == []


def test_the_action_group_holds_the_modules_that_take_a_kubeconfig():
    group = yaml.safe_load((CHECKOUT / "meta/runtime.yml").read_text())["action_groups"]["api"]
    assert group == [name for name in PUBLIC if {"kubeconfig", "context"} <= arguments(name).keys()]


@pytest.mark.parametrize("name", FilterModule().filters())
def test_a_filter_documents_the_arguments_that_it_takes(name):
    described = yaml.safe_load((PLUGINS / f"filter/{name}.yml").read_text())
    first, *others = inspect.signature(FilterModule().filters()[name]).parameters.values()
    options = described["DOCUMENTATION"]["options"]
    assert {key: one.get("required", False) for key, one in options.items()} == {
        "_input": first.default is first.empty,
        **{one.name: one.default is one.empty for one in others},
    }
    assert f"apiwire.k8s.{name}" in described["EXAMPLES"]
    assert described["RETURN"]["_value"]["description"]


def test_every_variable_that_the_code_names_is_documented():
    sources = [*PLUGINS.rglob("*.py"), *CHECKOUT.glob("roles/*/tasks/*.yml")]
    named = {name for path in sources for name in re.findall(r"\bapiwire_[a-z_]*[a-z]\b", path.read_text())}
    assert named - settings.SPEC.keys() == set()


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        ("timeout", "", 5),
        ("timeout", " 7", 7),
        ("canary_pause", "0", 0),
        ("force", "Yes", True),
        ("ignore", "a, b", ["a", "b"]),
        ("accept_unchecked", True, ["all"]),
        ("accept_unchecked", False, []),
        ("report_dir", "/a/../b", "/b"),
        ("snapshots", "/a/../b,/c", ["/b", "/c"]),
    ],
)
def test_a_variable_is_read_as_the_spec_says(name, given, read):
    assert getattr(settings.read_settings({f"apiwire_{name}": given}), name) == read


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"apiwire_timeout": 0}, "apiwire_timeout must be a whole number of at least 1"),
        ({"apiwire_force": "maybe"}, "apiwire_force must be true or false"),
        ({"apiwire_endpiont": "lb"}, "Did you mean apiwire_endpoint"),
    ],
)
def test_what_the_spec_does_not_allow_is_refused(variables, message):
    with pytest.raises(settings.VariableError, match=message):
        settings.read_settings(variables)


def test_every_setting_has_a_reader_and_takes_its_own_default():
    for read in (settings.read_settings, settings.read_node_settings):
        defaults = {**asdict(read({})), "report_dir": "/reports", "access_export": "/config"}
        again = asdict(read({f"apiwire_{name}": value for name, value in defaults.items()}))
        assert again.items() <= defaults.items()


def test_the_generated_files_are_current_and_every_role_has_an_argument_spec_and_a_readme():
    texts = runpy.run_path(str(CHECKOUT / "tools/generate_docs.py"))["files"]()
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text() != text]
    assert not stale, "run python tools/generate_docs.py"
    for role in CHECKOUT.glob("roles/*"):
        assert "main" in yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]
        assert (role / "README.md").exists()


def test_the_argument_specs_accept_text_as_ini_files_and_the_command_line_give_it():
    text = {"int": "7", "bool": "false", "list": "a,b"}
    for path in CHECKOUT.glob("roles/*/meta/argument_specs.yml"):
        for entry_point in yaml.safe_load(path.read_text())["argument_specs"].values():
            options = entry_point.get("options", {})
            given = {name: text.get(one["type"], "text") for name, one in options.items()}
            assert ArgumentSpecValidator(options).validate(given).error_messages == []
