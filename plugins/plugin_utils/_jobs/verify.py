"""Check every path, on the cluster or in saved snapshots of it. Changes nothing."""

from __future__ import annotations

from ...module_utils._errors import InputError
from .._certificates.x509 import show_time
from .._cluster.slices import Slice, merge
from .._context import Context
from .._memory import without_collector
from .._observers._collect import collect
from .._report.outcome import Outcome
from .._rounds import Conversation
from .._rules._judge import judge
from .._snapshot import load_snapshot


@without_collector()
def _from_snapshots(context: Context) -> Outcome:
    # A job may not read files, since it is played again at each turn. This one ends in its first.
    try:
        slices = [Slice(path, *load_snapshot(path)) for path in dict.fromkeys(context.settings.snapshots)]
        cluster = merge(context, slices)
    except InputError as error:
        return Outcome(error=f"apiwire_snapshots: {error}.")
    times = dict.fromkeys(show_time(pick(one.snapshot.time for one in slices)) for pick in (min, max))
    note = f"This is the cluster as it was at {' to '.join(times)}, from saved snapshots. It was not contacted."
    return Outcome(cluster, judge(cluster), notes=[note], details={"snapshots": [one.path for one in slices]})


def run(context: Context) -> Conversation[Outcome]:
    if context.settings.snapshots:
        return _from_snapshots(context)
    cluster = yield from collect(context)
    return Outcome(cluster, judge(cluster))
