"""Makes each public role's argument spec and README from one list of variables, since roles cannot share fragments."""

import re
import textwrap
from pathlib import Path

import yaml

_HERE = Path(__file__).resolve().parent
ROLES = _HERE.parents[1] / "roles"
VARIABLES = yaml.safe_load((_HERE / "variables.yml").read_text())
COMMAND = "PYTHONPATH=tests python -m role_docs"
_NOTE = f"Written by `{COMMAND}` from tests/role_docs."

# Ansible evaluates each option of the entry point in use on every host, before the role's first task. One that only
# the control plane defines, or that needs kubespray's run-time groups, would then fail hosts that never read it.
_MAIN = (
    "It takes the variables that are listed under the entry point `validated`. It checks each where it reads it, so a "
    "variable need not be defined on every host."
)
_VALIDATED = "The same job, once Ansible has evaluated and checked these variables on every host."
_TASKS = f"""\
---
# {_NOTE}
- name: Do the job
  ansible.builtin.import_tasks: main.yml
"""
_README = """\
# apiwire.k8s.{role}

<!-- {note} -->

{text}

```yaml
- name: {short}
  hosts: kube_control_plane:kube_node
  gather_facts: false
  become: true
  roles:
    - apiwire.k8s.{role}
```

Give it all nodes in one play, with no `serial`. It sets `apiwire_result` to its report.
See [docs/{page}](../../docs/{page}), and [docs/kubespray.md](../../docs/kubespray.md) for use in your own playbooks.

## Variables

All are optional. A number or a boolean may be text, and a list may be one comma-separated string.

| Variable | Default | Meaning |
|---|---|---|
{rows}
"""


class _Indented(yaml.SafeDumper):
    def increase_indent(self, flow=False, indentless=False):
        return super().increase_indent(flow, False)


def _markup(text):
    return re.sub(r"`([^`]+)`", r"C(\1)", text)


def _option(variable):
    kind = variable.get("type", "str")
    return {
        "description": _markup(variable["description"]),
        "type": kind,
        **({"elements": "str"} if kind == "list" else {}),
        **({"default": variable["default"]} if "default" in variable else {}),
    }


def _spec(short, text, variables):
    about = {"author": "The apiwire.k8s contributors", "version_added": "1.0.0"}
    entry_points = {
        "main": {"short_description": short, "description": [_markup(text), _markup(_MAIN)], **about},
        "validated": {
            "short_description": f"{short}, after checking the variables",
            "description": [_VALIDATED],
            **about,
            "options": {name: _option(variable) for name, variable in variables.items()},
        },
    }
    body = yaml.dump({"argument_specs": entry_points}, Dumper=_Indented, sort_keys=False, width=105)
    return f"---\n# {_NOTE}\n{body}"


def _row(name, variable):
    default = f"`{str(variable['default']).lower()}` " if "default" in variable else ""
    return f"| `{name}` | {default}| {variable['description']} |"


def files():
    """The text that each file should hold, by path."""
    found = {}
    for role, about in yaml.safe_load((_HERE / "roles.yml").read_text()).items():
        short = yaml.safe_load((ROLES / role / "meta/main.yml").read_text())["galaxy_info"]["description"]
        variables = {name: one for name, one in VARIABLES.items() if role in one.get("roles", [role])}
        rows = "\n".join(_row(*entry) for entry in variables.items())
        found[ROLES / role / "meta/argument_specs.yml"] = _spec(short, about["text"], variables)
        found[ROLES / role / "tasks/validated.yml"] = _TASKS
        found[ROLES / role / "README.md"] = _README.format(
            role=role, note=_NOTE, text=textwrap.fill(about["text"], 120), short=short, page=about["page"], rows=rows
        )
    return found
