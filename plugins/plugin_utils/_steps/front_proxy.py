"""Have every API server, and so every aggregated API, allow the front proxy by name."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ...module_utils._errors import InputError
from ...module_utils._files import digest
from .._cluster.cluster import Cluster
from .._cluster.coverage import absent_nodes
from .._cluster.held import Held, editing, in_file
from .._cluster.node import Node
from .._extensions import asks
from .._extensions.front_proxy import (
    NAMES,
    SUBJECT,
    FrontProxy,
    front_proxies,
    names_in_configmap,
    proxy_names,
    rejections,
)
from .._formats.kubeadm import set_api_server_arg
from .._formats.manifest import set_flag
from .._rounds import API
from .._topology.model import some
from .model import Action, Phase, Reload, Remedy, Step

_KUBEADM_DEFAULT = "front-proxy-client"


def _for_flags(cluster: Cluster) -> list[str]:
    """Any other front proxy that some API server names stays allowed."""
    named = (name for proxy in front_proxies(cluster) for name in proxy.names or [])
    return list(dict.fromkeys(filter(None, [*named, *proxy_names(cluster)])))


def _behind(cluster: Cluster) -> list[FrontProxy]:
    wanted = set(proxy_names(cluster))
    return [
        proxy for proxy in front_proxies(cluster) if not wanted.issubset(proxy.names or []) or "" in (proxy.names or [])
    ]


def _restart(cluster: Cluster, node: Node, value: str | None, checks: list[Action]) -> Reload:
    # A leader exits when its own API server is away for long, and must be back before the next node's does.
    elected = [name for name in ("controller-manager", "scheduler") if node.process(name)]
    proofs: list[Action] = [{"op": "api_server_runs", "flag": NAMES, "value": value}]
    proofs += [{"op": "is_running", "process": name} for name in elected if name not in node.not_running]
    if "kubelet" in node.not_running:
        return Reload(checks, [{"op": "restart_static_pod", "process": "apiserver"}], proofs, "kube-apiserver")
    # The kubelet replaces the pod when its manifest changes.
    return Reload([{"op": "is_running", "process": "kubelet"}, *checks], [], proofs, "kube-apiserver")


def _others_are_ready(cluster: Cluster, node: Node) -> list[Action]:
    ready = {"op": "reaches", "path": "/readyz", "credential": node.survey["kubeconfigs"].get("kubelet")}
    others = (other.advertised for other in cluster.control_plane if other is not node)
    return [{**ready, "server": address.url} for address in others if address]


@dataclass(frozen=True)
class AllowNames(Remedy):
    def obstacle(self, cluster: Cluster) -> str | None:
        if absent := [one.name for one in absent_nodes(cluster) if one.control_plane and not one.accepted]:
            return f"the front proxy's name on {some(absent)} is not known, and a list without it would shut it out"
        for proxy in front_proxies(cluster):
            if not proxy.chain or proxy.names is None:
                return f"the front proxy's certificate or allowed names on {proxy.node.name} could not be read"
        if odd := [name for name in _for_flags(cluster) if set(name) & set(',"')]:
            return f"the name {odd[0]} needs quoting in a flag, so set it by hand"
        for proxy in _behind(cluster):
            node, path = proxy.node, proxy.node.api_server_manifest
            if not path:
                return f"the API server on {node.name} has no static pod manifest"
            if node.manifests[path].flags.get(NAMES, "") != node.api_server_flags.get(NAMES, ""):
                return f"the API server on {node.name} does not run with the flags in {path}"
        try:
            for step in self.steps(cluster):
                if step.held and step.rewrite:
                    step.rewrite(step.held.content)
        except InputError as error:
            return str(error)
        return None

    def steps(self, cluster: Cluster) -> list[Step]:
        flags = [self._in_manifest(cluster, proxy.node) for proxy in _behind(cluster)]
        return [*self._in_configmap(cluster), *flags, *self._in_kubeadm_config(cluster)]

    def _in_configmap(self, cluster: Cluster) -> Iterator[Step]:
        """API servers would add the names themselves, but never remove them, so a rollback could not."""
        found = asks.answer(cluster, asks.AUTHENTICATION).get("object") or {}
        old = found.get("data", {}).get(NAMES)
        names = names_in_configmap(old or "")
        wanted = list(dict.fromkeys(filter(None, [*(names or []), *_for_flags(cluster)])))
        if found and wanted != names:
            text = json.dumps(wanted, separators=(",", ":"))
            target = {"object": asks.AUTHENTICATION.spec["path"], "fields": [["data", NAMES]]}
            held = Held(API, SUBJECT, target, [old], [digest(old)])
            # A phase before the restarts: aggregated APIs need not wait for them, and a rollback comes here only
            # when no API server would add the names again.
            title, before = "Allow the front proxy by name", old and old[:200]
            paths = [asks.discovery(caller.discovery or "").spec["path"] for caller in rejections(cluster)]
            wait = Reload(actions=[{"op": "await_apis", "paths": paths}] * bool(paths and not _behind(cluster)))
            yield Step(Phase.RECORD, API, title, SUBJECT, before, text, held, lambda _: [{"value": text}], wait)

    def _in_manifest(self, cluster: Cluster, node: Node) -> Step:
        path, value, old = (
            node.api_server_manifest or "",
            ",".join(_for_flags(cluster)),
            node.api_server_flags.get(NAMES),
        )
        checks = _others_are_ready(cluster, node)
        return Step(
            Phase.EXTENSIONS,
            node.name,
            f"Set --{NAMES}",
            path,
            before=old,
            after=value,
            held=in_file(node, path),
            rewrite=editing(lambda text: set_flag(text, path, NAMES, value)),
            reload=_restart(cluster, node, value, checks),
            unload=_restart(cluster, node, old, checks),
        )

    def _in_kubeadm_config(self, cluster: Cluster) -> Iterator[Step]:
        """An upgrade or a join writes the flag from this."""
        held, value = cluster.configmap("kubeadm-config"), ",".join(_for_flags(cluster))
        old = cluster.kubeadm.api_server_args.get(NAMES) if cluster.kubeadm else None
        allowed = (_KUBEADM_DEFAULT if old is None else old).split(",")
        if held and cluster.kubeadm and not set(proxy_names(cluster)).issubset(allowed):
            rewrite = editing(lambda text: set_api_server_arg(text, held.subject, NAMES, value))
            yield Step(Phase.EXTENSIONS, API, f"Record --{NAMES}", held.subject, old, value, held, rewrite)
