"""How this node's kubelet is set up to serve. It is read only where a call to it failed, or its name is in doubt."""

from __future__ import annotations

import contextlib
import re
from typing import Any, TypedDict

from ._client_route import address_filter, is_denied, unit_properties
from ._errors import ApiwireError
from ._files import read_text
from ._layout import Layout
from ._restarts import config_files
from ._scan import Tree, Unreadable
from ._survey import read_certificate

# The line of kubeadm's file, or of kubespray's, that holds the kubelet's flags. In both Python's syntax and `sed -E`'s.
ARGUMENTS_LINE = '^KUBELET_(KUBEADM_)?ARGS="'
_UNIT = "kubelet.service"
_FLAGS = ("node-ip", "hostname-override", "address")
# Each with the flag that overrides it.
_FIELDS = {
    "address": "address",
    "authentication.x509.clientCAFile": "client-ca-file",
    "serverTLSBootstrap": "rotate-server-certificates",
    "tlsCertFile": "tls-cert-file",
}


class Setting(TypedDict):
    value: str
    # The configuration file that gives it. Empty for a flag.
    file: str


class Setup(TypedDict, total=False):
    config: str
    # Absent if a configuration file cannot be read.
    settings: dict[str, Setting]
    client_ca: str
    # The unit's environment files: by flag, the one that gives it, and the one that takes further flags.
    flag_files: dict[str, str]
    arguments_file: str
    # Of the addresses that were asked about, those that the unit's IPAddressDeny keeps out.
    denied: list[str]


def _settings(flags: dict[str, str]) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for path in config_files(flags):
        for root in Tree(read_text(path)).documents[:1]:
            for field in _FIELDS:
                node = root
                for key in field.split("."):
                    node = node[key]
                if node.raw():
                    settings[field] = {"value": node.raw(), "file": path}
    settings.update({field: {"value": flags[flag], "file": ""} for field, flag in _FIELDS.items() if flag in flags})
    return settings


def _environment_files() -> dict[str, str]:
    """By path, without their comments."""
    texts = {}
    for _, value in unit_properties(_UNIT, ["EnvironmentFiles"]):
        path = value.rpartition(" (")[0]
        with contextlib.suppress(OSError, ApiwireError):
            texts[path] = re.sub(r"(?m)^\s*#.*", "", read_text(path))
    return texts


def read_setup(layout: Layout, spec: dict[str, Any]) -> Setup:
    flags = next((process.flags for process in layout.processes if process.name == "kubelet"), {})
    setup: Setup = {"config": flags.get("config", ""), "flag_files": {}}
    with contextlib.suppress(OSError, ApiwireError, Unreadable):
        setup["settings"] = _settings(flags)
    if client_ca := setup.get("settings", {}).get("authentication.x509.clientCAFile"):
        setup["client_ca"] = read_certificate(client_ca["value"], None).get("pem", "")
    with contextlib.suppress(OSError, ApiwireError):
        for path, text in _environment_files().items():
            setup["flag_files"].update({flag: path for flag in _FLAGS if re.search(f"--{flag}[= ]", text)})
            if re.search(ARGUMENTS_LINE, text, re.MULTILINE):
                setup["arguments_file"] = path
        lists = address_filter(_UNIT)
        setup["denied"] = [source for source in spec["sources"] if is_denied(source, lists)]
    return setup
