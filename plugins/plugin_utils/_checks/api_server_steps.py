"""Commands that edit a static pod's manifest, for the fixes that the operator makes by hand."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePosixPath
from shlex import quote

from .._cluster.node import Node
from .finding import FixStep

IN_TURN = "On each of these nodes in turn"


def edit_static_pod(node: Node, path: str, text: str, script: str) -> FixStep:
    """The new file is made beside the manifests, since the kubelet would run any copy that lay among them."""
    old, new = (quote(f"{node.survey['directory']}/{PurePosixPath(path).stem}.{end}") for end in ("bak", "new"))
    copy = f"cp -p {quote(path)} {old} && cp -p {old} {new}"
    return FixStep(text, f"{copy} && sed -i -E {quote(script)} {new} && mv {new} {quote(path)}")


def edit_manifest(server: Node, what: str, script: str) -> FixStep:
    text, path = f"{what}. Its API server restarts: go on once it answers again.", server.api_server_manifest
    return edit_static_pod(server, path, text, script) if path else FixStep(text)


def setting_flags(flags: Mapping[str, str]) -> str:
    added = "".join(f"\\n\\1--{name}={value}" for name, value in flags.items())
    return f"/- --({'|'.join(flags)})=/d; s|^( *- )--etcd-servers=.*|&{added}|"


def adding_to_no_proxy(environment: Mapping[str, str], entries: str) -> str:
    if name := next((name for name in ("NO_PROXY", "no_proxy") if environment.get(name)), None):
        return f"""/name: {name}$/{{n; s|value: ["']?|&{entries},|}}"""
    entry = f"\\1- name: NO_PROXY\\n\\1  value: {entries}"
    return f"/name: NO_PROXY$/,+1d; s#^( *)- name: (HTTPS_PROXY|https_proxy)$#{entry}\\n&#"
