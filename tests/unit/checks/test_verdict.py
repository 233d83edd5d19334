"""The one verdict on a probe's result, where the kinds of path differ and where they agree."""

import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import Address
from ansible_collections.apiwire.k8s.plugins.plugin_utils._cluster.path import Kind, Path, Pinned, State

ADDRESS = Address("api.example.test", 6443)
OURS = {"address": "192.0.2.1", "stage": "done", "certificate": "ours", "status": 200}


def failure(stage, reason, address="192.0.2.1", detail="it failed"):
    return {"address": address, "stage": stage, "reason": reason, "detail": detail}


def path(kind, **more):
    return Path(kind, "w1", ADDRESS, Pinned(frozenset({"ours"})), **more)


def states(kind, *attempts):
    return [attempt.state.value for attempt in path(kind).judge({"attempts": list(attempts)}).attempts]


@pytest.mark.parametrize(
    ("attempt", "state"),
    [
        (OURS, "ok"),
        ({**OURS, "certificate": "another"}, "other-ca"),
        ({"stage": "resolve", "detail": "no such name"}, "unresolved"),
        (failure("connect", "refused"), "refused"),
        (failure("connect", "no-route"), "no-route"),
        (failure("tls", "timeout"), "timeout"),
        (failure("tls", "tls"), "no-tls"),
        (failure("proxy", "refused"), "no-route"),
    ],
)
def test_every_kind_reads_a_stage_alike(attempt, state):
    assert {kind: states(kind, attempt) for kind in Kind} == {kind: [state] for kind in Kind}


@pytest.mark.parametrize(
    ("other", "node", "extension", "planned"),
    [
        (failure("connect", "refused"), ["refused"], [], ["refused"]),
        (failure("connect", "refused", "192.0.2.2"), [], [], []),
        (failure("connect", "timeout", "192.0.2.2"), [], [], ["timeout"]),
        (failure("connect", "timeout", "2001:db8::2"), [], [], []),
        (failure("tls", "tls", "192.0.2.2"), ["no-tls"], ["no-tls"], ["no-tls"]),
    ],
)
def test_which_failures_count_beside_a_success(other, node, extension, planned):
    counted = [states(kind, OURS, other)[1:] for kind in (Kind.API_SERVER, Kind.EXTENSION, Kind.PLANNED)]
    assert counted == [node, extension, planned]


def test_the_answer_counts_only_where_the_kind_needs_one():
    unhealthy = {**OURS, "status": 500}
    assert (states(Kind.API_SERVER, unhealthy), states(Kind.PLANNED, unhealthy)) == (["unhealthy"], ["ok"])


def test_a_refusal_counts_only_for_the_credential_that_was_presented():
    result = {"credential": "kubelet.conf", "identity": "loaded", "attempts": [{**OURS, "status": 401}]}
    judged = [path(Kind.API_SERVER, credential=name).judge(result).state for name in ("kubelet.conf", "admin.conf")]
    assert judged == [State.UNAUTHORIZED, State.OK]


@pytest.mark.parametrize(
    "results", [[], [{}], [{"error": "no Python"}], [{"addresses": ["192.0.2.1"], "attempts": []}]]
)
def test_a_path_that_was_not_tried_never_works(results):
    reach = path(Kind.API_SERVER).judge(*results)
    assert (reach.state, reach.works) == (State.UNCHECKED, False)


def test_a_missing_route_is_told_from_a_silent_host():
    attempts = [failure("connect", "no-route", detail=text) for text in ("Network is unreachable", "No route to host")]
    judged = path(Kind.API_SERVER).judge({"attempts": attempts}).attempts
    assert [attempt.network_unreachable for attempt in judged] == [True, False]
    assert judged[0].fault != judged[1].fault
