"""Have every API server accept every key that is in use. No private key is copied, and no token becomes void."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._files import Edit
from ....module_utils._mask_fields import MASK
from ..._base.text import some
from ..._cluster.cluster import Cluster
from ..._cluster.edit_target import EditTarget, editing
from ..._cluster.servers import absent_nodes, down_servers
from ..._repair.model import Action, Phase, Reload, Remedy, Step
from .keys import Keys, gaps, server_keys

_ISSUER = "service-account-issuer"


def show_keys(keys: frozenset[str] | list[str] | None) -> str:
    return ", ".join(key[:12] for key in sorted(keys or ()))


def _restart(cluster: Cluster, server: Keys, keys: list[str]) -> Reload:
    """The API server reads its key files only when it starts."""
    node = server.node
    ready = {"op": "reaches", "path": "/readyz", "credential": node.survey["kubeconfigs"].get("kubelet")}
    others = (other.advertised for other in cluster.control_plane if other is not node)
    checks: list[Action] = [{**ready, "server": address.url} for address in others if address]
    if "kubelet" not in node.not_running:
        checks.append({"op": "is_running", "process": "kubelet"})
    proofs: list[Action] = [{"op": "api_server_runs", "flag": _ISSUER, "value": node.api_server_flags.get(_ISSUER)}]
    if server.publishes:
        proofs.append({"op": "accepts_keys", "keys": keys})
    # A leader exits when its own API server is away for long, and must be back before the next node's does.
    elected = (name for name in ("controller-manager", "scheduler") if name not in node.not_running)
    proofs += [{"op": "is_running", "process": name} for name in elected if node.process(name)]
    return Reload(checks, [{"op": "restart_static_pod", "process": "apiserver"}], proofs, "kube-apiserver")


def _public_keys(cluster: Cluster) -> dict[str, str]:
    return {key: pem for server in server_keys(cluster).values() for key, pem in server.pems.items()}


@dataclass(frozen=True)
class TrustKeys(Remedy):
    def obstacle(self, cluster: Cluster) -> str | None:
        if absent := [node.name for node in absent_nodes(cluster) if node.control_plane and not node.accepted]:
            return f"the keys on {some(absent)} are not known"
        if down := list(down_servers(cluster)):
            return f"the API server on {some(down)} is down, so no other is restarted"
        for host, gap in gaps(cluster).items():
            server = server_keys(cluster)[host]
            if not server.node.api_server_manifest:
                return f"the API server on {host} has no static pod manifest"
            if server.accepts is None or not _public_keys(cluster).keys() >= set(gap.keys):
                return f"the keys that {host} needs could not be read from files"
        return None

    def steps(self, cluster: Cluster) -> list[Step]:
        return [self._step(cluster, server_keys(cluster)[host]) for host in gaps(cluster)]

    def _step(self, cluster: Cluster, server: Keys) -> Step:
        host, file, written = server.node.name, server.files[0], server.accepts or frozenset()
        needed = gaps(cluster)[host].keys
        restart = _restart(cluster, server, needed)
        if not (missing := [key for key in needed if key not in written]):
            return Step(Phase.WIDEN, host, "Restart the API server to load its keys", file["path"], reload=restart)
        # At the end, since kubeadm takes the first key in sa.pub for that of sa.key.
        addition = Edit(file["length"], file["length"], "\n" + "".join(_public_keys(cluster)[key] for key in missing))
        return Step(
            Phase.WIDEN,
            host,
            "Accept every service account key that is in use",
            file["path"],
            before=show_keys(written),
            after=show_keys([*written, *missing]),
            # The file may hold a private key, so its text stays on the node.
            edit_target=EditTarget(
                host, file["path"], {"file": file["path"]}, [MASK * file["length"]], [file["digest"]]
            ),
            rewrite=editing(lambda _: [addition]),
            reload=restart,
            unload=_restart(cluster, server, []),
            remember={"refuse": "without the added keys, this API server rejects tokens that are in use"},
        )
