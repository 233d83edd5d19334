"""Commands that edit an API server's manifest, for the fixes that the operator makes by hand."""

from __future__ import annotations

from collections.abc import Mapping
from shlex import quote

from .._cluster.node import Node
from .finding import FixStep
from .webhooks.queries import environment

IN_TURN = "On each of these nodes in turn"


def edit_manifest(server: Node, what: str, script: str) -> FixStep:
    """The new file is made beside the manifests, since the kubelet would run any copy that lay among them."""
    text = f"{what}. Its API server restarts: go on once it answers again."
    if not (path := server.api_server_manifest):
        return FixStep(text)
    old, new = (quote(f"{server.survey['directory']}/kube-apiserver.{end}") for end in ("bak", "new"))
    copy = f"cp -p {quote(path)} {old} && cp -p {old} {new}"
    return FixStep(text, f"{copy} && sed -i -E {quote(script)} {new} && mv {new} {quote(path)}")


def setting_flags(flags: Mapping[str, str]) -> str:
    added = "".join(f"\\n\\1--{name}={value}" for name, value in flags.items())
    return f"/- --({'|'.join(flags)})=/d; s|^( *- )--etcd-servers=.*|&{added}|"


def adding_to_no_proxy(server: Node, entries: str) -> str:
    if name := next((name for name in environment(server) if name.upper() == "NO_PROXY"), None):
        return f"""/name: {name}$/{{n; s|value: ["']?|&{entries},|}}"""
    entry = f"\\1- name: NO_PROXY\\n\\1  value: {entries}"
    return f"/name: NO_PROXY$/,+1d; s#^( *)- name: (HTTPS_PROXY|https_proxy)$#{entry}\\n&#"
