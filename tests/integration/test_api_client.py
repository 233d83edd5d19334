"""Paging and retries, on a real API server behind a relay that misbehaves on cue."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils import _api
from ansible_collections.apiwire.k8s.plugins.module_utils._queries import run_query
from direct import job

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        relay = self.server
        relay.seen.append(self.path)
        fault = relay.faults.pop(0) if relay.faults else None
        if fault == "drop":
            return
        if fault == "compacted":
            self.send_error(410)
            return
        throttled = isinstance(fault, dict)
        data = json.dumps(
            {"message": "too many requests"} if throttled else relay.real.request("GET", self.path)
        ).encode()
        self.send_response(429 if throttled else 200)
        for header in {**(fault if throttled else {}), "Content-Length": len(data)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def real(_light_lab):
    _light_lab.reset()
    return _api.node_api(_light_lab.api_server("cp1"), str(_light_lab.directory / "lab.conf"), 60)


@pytest.fixture
def relay(real, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.real, server.seen, server.faults, server.pauses = real, [], [], []
        server.api = _api.Api("the relay", "", lambda: http.client.HTTPConnection(*server.server_address), 60)
        monkeypatch.setattr(_api, "time", SimpleNamespace(sleep=server.pauses.append))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_list_is_whole_though_its_pages_are_throttled_dropped_and_cut(real, relay):
    names = [item["metadata"]["name"] for item in real.request("GET", ROLES)["items"]]
    relay.faults += [None, {"Retry-After": "2"}, "drop", "cut", None, {}]
    found = run_query(relay.api, {"path": ROLES, "list": True, "page": 10, "keep": ["metadata.name"], "public": True})
    assert [item["metadata"]["name"] for item in found["items"]] == names
    assert len(set(relay.seen)) == -(-len(names) // 10) > 3
    assert len(relay.seen) == len(set(relay.seen)) + 4
    assert relay.pauses[0] == 2


def test_a_list_whose_next_page_has_expired_starts_again_and_repeats_no_item(real, relay):
    names = [item["metadata"]["name"] for item in real.request("GET", ROLES)["items"]]
    relay.faults += [None, None, "compacted", None, "compacted"]
    assert [item["metadata"]["name"] for item in relay.api.items(ROLES, 10)] == names
    relay.faults += [None, "compacted"] * 100
    assert run_query(relay.api, {"path": ROLES, "list": True, "page": 10})["status"] == 410


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [({"Retry-After": "3600"}, 429, "too many requests"), ("drop", 0, "keeps dropping"), ("cut", 0, "keeps dropping")],
)
def test_retries_end_and_half_a_list_is_no_list(relay, fault, status, words):
    relay.faults += [None] + [fault] * 100
    found = run_query(relay.api, {"path": ROLES, "list": True, "page": 10})
    assert (found.keys(), found["status"]) == ({"error", "status"}, status)
    assert words in found["error"]
    assert (len(relay.seen), len(relay.pauses)) == (1 + 4, 3)
    assert max(relay.pauses) <= 5


def test_an_upgrade_is_retried_and_a_plain_answer_is_not_taken_for_one(relay):
    relay.faults += [{}, "drop"]
    with pytest.raises(_api.ApiError, match="was not upgraded"):
        relay.api.upgrade("/version", {"Upgrade": "websocket"}, lambda *_: b"")
    assert len(relay.seen) == 3


def test_a_cluster_without_extensions_takes_one_round(light):
    rounds = []
    assert job(light, "verify", {"apiwire_timeout": 60}, before_round=rounds.append).rc == 0
    assert len(rounds) == 1
