"""Commands for the fixes to a client's process that the operator makes by hand."""

from __future__ import annotations

from ..._cluster.cluster import Cluster
from ..api_server_steps import IN_TURN, adding_to_no_proxy, edit_static_pod
from ..finding import FixStep
from ..kube_proxy.collect import KUBE_PROXY
from ..kubectl import kubectl
from .collect import Running

RESTART_KUBELET = FixStep(f"{IN_TURN}, restart the kubelet.", "systemctl daemon-reload && systemctl restart kubelet")
_DROP_INS = "/etc/systemd/system/kubelet.service.d"
_DAEMONSET = "DaemonSet/kube-system/kube-proxy"


def _exempt_for_kubelet(host: str) -> FixStep:
    """systemd lets the last EnvironmentFile win, wherever the present value comes from."""
    present = r"tr '\0' '\n' </proc/$(pidof -s kubelet)/environ | sed -n 's/^NO_PROXY=\(.\+\)/\1,/Ip' | tr -d '\n'"
    value = f'echo "NO_PROXY=$({present}){host}" >no-proxy.env'
    drop_in = r"printf '[Service]\nEnvironmentFile=%s/no-proxy.env\n' $PWD >zz-no-proxy.conf"
    command = f"mkdir -p {_DROP_INS} && cd {_DROP_INS} && {value} && {drop_in}"
    return FixStep("On each of these nodes, add it to the kubelet's environment.", command)


def exempt_from_proxy(cluster: Cluster, client: Running) -> list[FixStep]:
    name, host, variables = client.copy.client, client.address.host, client.process["env"]
    if cluster.installed_by.rebuild:
        return []
    if name == "kubelet":
        return [_exempt_for_kubelet(host), RESTART_KUBELET]
    if name == KUBE_PROXY:
        entries = ",".join(filter(None, [variables.get("NO_PROXY") or variables.get("no_proxy"), host]))
        return [FixStep("Set it, which replaces the pods.", kubectl(_DAEMONSET, "set env", f"NO_PROXY={entries}"))]
    paths = (path for path, manifest in client.node.manifests.items() if manifest.name == f"kube-{name}")
    text, script = f"{IN_TURN}, add it to the manifest. The pod restarts.", adding_to_no_proxy(variables, host)
    return [edit_static_pod(client.node, path, text, script) for path in paths]
