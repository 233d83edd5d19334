"""All that the builder takes from the collection, so that a move of its code is a change to this file alone."""

import json
from functools import cache

from ansible_collections.apiwire.k8s.plugins.module_utils._api import ApiError
from ansible_collections.apiwire.k8s.plugins.module_utils._mask import mask, mask_hosts, mask_proxy_config
from ansible_collections.apiwire.k8s.plugins.module_utils._queries import run_query
from ansible_collections.apiwire.k8s.plugins.module_utils._search import search_api
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.rounds import CONTROLLER, carry_out
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.judge import rule_ids
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.snapshot import dump_snapshot
from ansible_collections.apiwire.k8s.plugins.plugin_utils._engine.start import Play, start
from ansible_collections.apiwire.k8s.plugins.plugin_utils._jobs.access import run as access
from ansible_collections.apiwire.k8s.plugins.plugin_utils._jobs.verify import run
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.outcome import as_report
from ansible_collections.apiwire.k8s.plugins.plugin_utils._report.terminal import render

__all__ = [
    "CONTROLLER",
    "ApiError",
    "access",
    "masked",
    "render",
    "rule_ids",
    "run_query",
    "search_api",
    "snapshot",
    "verify",
]


@cache
def masked(kind, text):
    """As much of a file as leaves its node."""
    return {"hosts": mask_hosts, "proxy": mask_proxy_config}.get(kind, mask)(text)


def _run(groups, in_play, variables, answer):
    play = Play(groups, in_play, in_play, in_play, [], False, True, 1)
    context = start("verify", play, variables)

    def reply(place, request, writes):
        assert not writes, "verify only reads"
        return json.loads(json.dumps(answer(place, request["readings"])))

    return context, carry_out(run(context), reply)


def verify(groups, in_play, variables, answer):
    """The report. `answer` gets a place and the readings that are asked of it, and returns that place's reply."""
    return as_report(*_run(groups, in_play, variables, answer))


def snapshot(groups, in_play, variables, answer):
    """The text of that run's snapshot.json."""
    context, outcome = _run(groups, in_play, variables, answer)
    return dump_snapshot(context, outcome.cluster.snapshot)
