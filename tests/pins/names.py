"""A checkout's public names, read from where users read them. Each has the properties that users rely on."""

import inspect
import json
import re

import yaml
from ansible.plugins.loader import filter_loader, fragment_loader
from ansible.utils.plugin_docs import get_docstring

# No role takes these: the playbooks' host pattern, and the roles' output.
OTHER_VARIABLES = ("apiwire_hosts", "apiwire_result")
_RULE_TABLE = r"^\| (`.+?`) \| (?:error|warning|unknown|either|as in)"


def _public(paths):
    return sorted(path for path in paths if not path.name.startswith(("_", "internal_")))


def _options(owner, options):
    for name, option in (options or {}).items():
        properties = {key: option.get(key) for key in ("type", "elements", "default", "choices")}
        yield f"{owner} {name}", {**properties, "required": option.get("required", False)}
        yield from _options(f"{owner} {name}", option.get("options") or option.get("suboptions"))


def _returned(owner, values):
    for name, value in (values or {}).items():
        yield f"{owner} {name}", {key: value.get(key) for key in ("type", "elements")}
        yield from _returned(f"{owner} {name}", value.get("contains"))


def _roles(checkout):
    for role in _public(checkout.glob("roles/*")):
        yield f"role {role.name}", {}
        for name, entry in yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"].items():
            if (role / f"tasks/{name}.yml").exists():
                yield f"role {role.name} {name}", {}
                yield from _options(f"role {role.name} {name}", entry.get("options"))


def _modules(checkout):
    for path in _public(checkout.glob("plugins/modules/*.py")):
        about, _, returned, _ = get_docstring(
            str(path), fragment_loader, collection_name="apiwire.k8s", plugin_type="module"
        )
        modes = {mode: about["attributes"][mode]["support"] for mode in ("check_mode", "diff_mode")}
        yield f"module {path.stem}", modes
        yield from _options(f"module {path.stem}", about["options"])
        yield from _returned(f"return {path.stem}", returned)


def _filters(checkout):
    for path in _public(checkout.glob("plugins/filter/*.yml")):
        about = yaml.safe_load(path.read_text())
        parameters = list(inspect.signature(filter_loader.get(f"apiwire.k8s.{path.stem}").j2_function).parameters)
        yield f"filter {path.stem}", {}
        for name, properties in _options(f"filter {path.stem}", about["DOCUMENTATION"]["options"]):
            argument = name.split()[2]
            yield name, {**properties, "position": 0 if argument == "_input" else parameters.index(argument)}
        yield from _returned(f"return filter {path.stem}", about["RETURN"])


def _report_fields(owner, schema, definitions):
    for name, field in schema.get("properties", {}).items():
        properties = {key: field.get(key) for key in ("type", "const")}
        yield f"{owner} {name}", {**properties, "choices": field.get("enum"), "always": name in schema["required"]}
        reference = field.get("items", {}).get("$ref")
        inner = definitions[reference.rpartition("/")[2]] if reference else field
        yield from _report_fields(f"{owner} {name}", inner, definitions)


def public_names(checkout):
    """Without the rule ids, which the next function gives."""
    schema = json.loads((checkout / "schemas/report.schema.json").read_text())
    groups = yaml.safe_load((checkout / "meta/runtime.yml").read_text())["action_groups"]
    names = [
        *((f"playbook {path.stem}", {}) for path in _public(checkout.glob("playbooks/*.yml"))),
        *_roles(checkout),
        *((f"variable {name}", {}) for name in OTHER_VARIABLES if name in words_of(checkout)),
        *_modules(checkout),
        *_filters(checkout),
        *((f"action group {group} {member}", {}) for group, members in groups.items() for member in members),
        *_report_fields("report", schema, schema.get("$defs")),
    ]
    return {name: {key: value for key, value in properties.items() if value is not None} for name, properties in names}


def documented_rules(checkout):
    """Those of verify and access, of the plan, and of preflight."""
    text = (checkout / "docs/rules.md").read_text()
    _, problems, preflight = re.split(r"^## (?:Variables|Preflight)$", text, flags=re.M)
    listed = {
        "rules": re.findall(r"^### ([a-z0-9-]+)$", text, re.M),
        "topologies": re.findall(_RULE_TABLE, problems, re.M),
        "preflight": re.findall(_RULE_TABLE, preflight, re.M),
    }
    return {group: sorted(re.findall(r"[a-z0-9-]+", " ".join(names))) for group, names in listed.items()}


def words_of(checkout):
    """Every word that the code has in quotes by itself, and every key of the roles' tasks."""
    code = "".join(path.read_text() for path in checkout.glob("plugins/**/*.py"))
    tasks = "".join(path.read_text() for path in checkout.glob("roles/*/tasks/*.yml"))
    return {*re.findall(r'"([\w-]+)"', code), *re.findall(r"(\w+):", tasks)}


def breaks(released, present):
    """How `present` would break what was written against `released`."""
    found = []
    for name, then in released.items():
        if name not in present:
            found.append(f"{name} is gone")
            continue
        now = present[name]
        found += [
            f"{name}: {key} was {then.get(key)!r}, and is {now.get(key)!r}"
            for key in sorted(then.keys() | now.keys())
            if not _is_compatible(key, then.get(key), now.get(key))
        ]
    for name, now in present.items():
        if name not in released and now.get("required") and name.rpartition(" ")[0] in released:
            found.append(f"{name} is new, and required")
    return found


def _is_compatible(key, then, now):
    if key == "choices":
        return now is None or (then is not None and set(then) <= set(now))
    if key == "required":
        return then or not now
    if key == "always":
        return now or not then
    if key == "type" and now == "raw":
        return True
    if key == "holds":
        return None in (then, now) or then == now
    return then == now
