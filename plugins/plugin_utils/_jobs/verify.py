"""Check every path, on the cluster or in saved snapshots of it. Changes nothing."""

from __future__ import annotations

from ...module_utils._errors import InputError
from .._base.rounds import Conversation
from .._base.x509 import show_time
from .._checks.collect import collect
from .._checks.judge import judge
from .._checks.registry import read_cluster
from .._cluster.context import Context
from .._cluster.slices import Slice, merge
from .._cluster.snapshot import load_snapshot, without_collector
from .._report.outcome import Outcome


@without_collector()
def _from_snapshots(context: Context) -> Outcome:
    # A job may not read files, since it is played again at each turn. This saved ends in its first.
    try:
        slices = [Slice(path, *load_snapshot(path)) for path in dict.fromkeys(context.settings.snapshots)]
        cluster = read_cluster(*merge(context, slices))
    except InputError as error:
        return Outcome(error=f"apiwire_snapshots: {error}.")
    times = dict.fromkeys(show_time(pick(saved.snapshot.time for saved in slices)) for pick in (min, max))
    note = f"This is the cluster as it was at {' to '.join(times)}, from saved snapshots. It was not contacted."
    return Outcome(cluster, judge(cluster), notes=[note], details={"snapshots": [saved.path for saved in slices]})


def run(context: Context) -> Conversation[Outcome]:
    if context.settings.snapshots:
        return _from_snapshots(context)
    cluster = yield from collect(context)
    return Outcome(cluster, judge(cluster))
