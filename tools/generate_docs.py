"""Writes docs/variables.md, and each public role's argument spec and README, from the one spec of the variables."""

import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

Option = dict[str, Any]

_CHECKOUT = Path(__file__).resolve().parents[1]
_SPEC = "plugins/plugin_utils/_base/variables.yml"
_NOTE = f"Written by `python tools/generate_docs.py` from {_SPEC}."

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

{table}
"""
_PAGE = """\
# Variables

<!-- {note} -->

All are optional. A number or a boolean may be text, a list may be one comma-separated string, and any value may be in
Vault. A variable whose name nearly matches one of these is refused. Unless it is marked "Per host", a variable is read
once, as the play's first control-plane node sees it.
{sections}"""


class _Indented(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _load(path: str) -> Any:
    return yaml.safe_load((_CHECKOUT / path).read_text())


def _markup(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"C(\1)", text)


def _meaning(option: Option) -> str:
    return f"Per host. {option['description']}" if option.get("per_host") else option["description"]


def _role_option(option: Option) -> Option:
    """With only the keys that Ansible knows."""
    description = _meaning(option)
    if text := option.get("default_text"):
        description += f" Default: {text[0].lower()}{text[1:]}."
    known: Option = {key: option[key] for key in ("type", "elements", "default", "version_added") if key in option}
    return {"description": _markup(description), **known}


def _argument_specs(short: str, text: str, options: dict[str, Option]) -> str:
    about = {"author": "The apiwire.k8s contributors", "version_added": "1.0.0"}
    entry_points = {
        "main": {"short_description": short, "description": [_markup(text), _markup(_MAIN)], **about},
        "validated": {
            "short_description": f"{short}, after checking the variables",
            "description": [_VALIDATED],
            **about,
            "options": {name: _role_option(option) for name, option in options.items()},
        },
    }
    body = yaml.dump({"argument_specs": entry_points}, Dumper=_Indented, sort_keys=False, width=105)
    return f"---\n# {_NOTE}\n{body}"


def _default(option: Option) -> str:
    return f"`{str(option['default']).lower()}`" if "default" in option else option.get("default_text", "")


def _roles(option: Option) -> str:
    return ", ".join(option.get("roles", ["all"]))


def _table(options: dict[str, Option], with_roles: bool) -> str:
    columns = {"Default": _default, "Meaning": _meaning}
    if with_roles:
        columns["Roles"] = _roles
    rows = [["Variable", *columns], ["---"] * (1 + len(columns))]
    rows += [[f"`{name}`", *(cell(option) for cell in columns.values())] for name, option in options.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _section(title: str, section: dict[str, Any]) -> str:
    introduction = textwrap.fill(section["description"], 120)
    return f"\n## {title}\n\n{introduction}\n\n{_table(section['options'], with_roles=True)}\n"


def files() -> dict[Path, str]:
    """The text that each file should hold."""
    sections = _load(_SPEC)
    every_option = {name: option for section in sections.values() for name, option in section["options"].items()}
    page = _PAGE.format(note=_NOTE, sections="".join(_section(*entry) for entry in sections.items()))
    texts = {_CHECKOUT / "docs/variables.md": page}
    for role, about in _load("tools/role_texts.yml").items():
        directory = _CHECKOUT / "roles" / role
        short = _load(f"roles/{role}/meta/main.yml")["galaxy_info"]["description"]
        options = {name: option for name, option in every_option.items() if role in option.get("roles", [role])}
        texts[directory / "meta/argument_specs.yml"] = _argument_specs(short, about["text"], options)
        texts[directory / "tasks/validated.yml"] = _TASKS
        texts[directory / "README.md"] = _README.format(
            role=role,
            note=_NOTE,
            text=textwrap.fill(about["text"], 120),
            short=short,
            page=about["page"],
            table=_table(options, with_roles=False),
        )
    return texts


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
