"""Every check, restart and proof: the usual ones, and those that only a rarer repair has a node compile."""

from __future__ import annotations

from typing import Any, Callable

from ._actions import USUAL_ACTIONS
from ._address_actions import ADDRESS_ACTIONS
from ._etcd_actions import ETCD_ACTIONS
from ._layout import Layout
from ._proxy_actions import PROXY_ACTIONS
from ._queries import cluster_info_signed
from ._root_ca import await_mounted_ca, ca_mounted, ca_published
from ._stopping import release_lease, stop_api_server, stop_stacked_etcd
from ._token_keys import accepts_keys

# Journals store these names and their arguments, so none may change or go.
ACTIONS: dict[str, Callable[[Layout, Any], None]] = {
    **USUAL_ACTIONS,
    "cluster_info_signed": cluster_info_signed,
    "ca_published": ca_published,
    "ca_mounted": ca_mounted,
    "await_mounted_ca": await_mounted_ca,
    "stop_api_server": stop_api_server,
    "stop_stacked_etcd": stop_stacked_etcd,
    "release_lease": release_lease,
    "accepts_keys": accepts_keys,
    **ETCD_ACTIONS,
    **ADDRESS_ACTIONS,
    **PROXY_ACTIONS,
}
