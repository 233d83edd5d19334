"""Ask a cluster, as the operator, which endpoint it calls its own."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from ...module_utils._errors import ApiwireError
from .._address import parse_address, parse_server
from .._formats._fields import Field
from .._formats.kubeadm import read_kubeadm
from .._formats.kubeconfig import read_kubeconfig
from .._topology.groups import CONTROL_PLANE_LABEL
from .client import Client

KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
_CONTROL_PLANE = f"/api/v1/nodes?labelSelector={CONTROL_PLANE_LABEL}"
# What a cluster may refuse to show, or may hold in a shape that we do not know.
_UNREADABLE = (ApiwireError, LookupError, TypeError)


def published(client: Client) -> dict[str, Any] | None:
    """The `endpoint`, its `source` and the control plane's own `hosts`. None if the cluster names no endpoint."""
    with contextlib.suppress(*_UNREADABLE):
        text = client.api().request("GET", KUBEADM_CONFIG)["data"]["ClusterConfiguration"]
        if not (endpoint := read_kubeadm(text, "kubeadm-config").control_plane_endpoint):
            return None
        return {"endpoint": endpoint, "source": "kubeadm-config", "hosts": _control_plane(client)}
    with contextlib.suppress(*_UNREADABLE):
        # kubeadm lets only the anonymous user read this, so it serves an operator who is no administrator.
        anonymous = Client(replace(client.selection, user=Field(None, "")), client.environment, client.seconds)
        text = anonymous.api().request("GET", _CLUSTER_INFO)["data"]["kubeconfig"]
        endpoint = str(parse_server(read_kubeconfig(text, "cluster-info").server))
        return {"endpoint": endpoint, "source": "cluster-info", "hosts": []}
    return None


def _control_plane(client: Client) -> list[str]:
    with contextlib.suppress(*_UNREADABLE):
        nodes = client.api().items(_CONTROL_PLANE)
        return [parse_address(one["address"], 443).host for node in nodes for one in node["status"]["addresses"]]
    return []
