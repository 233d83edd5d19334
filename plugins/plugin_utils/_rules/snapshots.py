"""What a live run would have looked at, and saved snapshots do not hold."""

from __future__ import annotations

from collections.abc import Iterator

from .._cluster.cluster import Cluster
from .._discover import modules_of
from .._rounds import API, CONTROLLER
from ._model import UNKNOWN, Finding, Layer, rule

_CAUSE = "The snapshots lack this, which a single run of this release would have looked at."
_FIX = "Give every slice a control-plane node or apiwire_kubeconfig, or take one snapshot of the whole cluster."


@rule(Layer.COVERAGE, "snapshot-incomplete")
def snapshots_hold_all_that_is_wanted(cluster: Cluster) -> Iterator[Finding]:
    if not cluster.settings.snapshots:
        return
    for want in (want for module in modules_of("_observers") for want in module.wants(cluster)):
        if want.place == API:
            # Without the API, its objects have a finding already.
            if "via" in cluster.snapshot.api and want.name not in cluster.snapshot.objects:
                yield Finding("snapshot-incomplete", UNKNOWN, want.spec["path"], _CAUSE, _FIX)
        elif not want.optional and cluster.reading(want.place, want.name) is None:
            hosts = [want.place] * (want.place != CONTROLLER)
            yield Finding("snapshot-incomplete", UNKNOWN, want.spec.get("server") or want.name, _CAUSE, _FIX, hosts)
