"""Mend what can be mended safely, and report the rest."""

from __future__ import annotations

from .._context import Context
from .._report.outcome import Outcome
from .._rounds import Conversation
from ._mend import mend


def run(context: Context) -> Conversation[Outcome]:
    return mend(context, lambda cluster, judgement: None)
