"""Check every path. Changes nothing."""

from __future__ import annotations

from .._collect import collect
from .._context import Context
from .._judge import judge
from .._report.outcome import Outcome
from .._rounds import Conversation


def run(context: Context) -> Conversation[Outcome]:
    cluster = yield from collect(context)
    return Outcome(cluster, judge(cluster))
