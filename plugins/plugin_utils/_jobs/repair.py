"""Mend what can be mended safely, and report the rest."""

from __future__ import annotations

from .._context import Context
from .._report.outcome import Outcome
from .._rounds import Conversation
from ._inventory_lines import with_inventory_lines
from ._mend import mend


def run(context: Context) -> Conversation[Outcome]:
    outcome = yield from mend(context, lambda cluster, judgement: None)
    return with_inventory_lines(outcome)
