"""The load that calling every kubelet puts on an API server, as a server on loopback counts it."""

import http.client
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils import _kubelet_calls
from ansible_collections.apiwire.k8s.plugins.module_utils._api import TRIES, Api
from ansible_collections.apiwire.k8s.plugins.module_utils._kubelet_calls import AT_ONCE, Caller

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        with server.lock:
            server.asked[url.path] += 1
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        status, headers, body = server.answer(url.path, parse_qs(url.query))
        with server.lock:
            server.open -= 1
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.lock, self.asked, self.open, self.most_open = threading.Lock(), Counter(), 0, 0
        self.names, self.refusal = [], lambda path: None

    def answer(self, path, query):
        name, proxied, asked = path.removeprefix("/api/v1/nodes/").partition("/proxy/")
        if proxied:
            time.sleep(0.005)
            summary = json.dumps({"node": {"nodeName": name}})
            return self.refusal(path) or (200, {}, "ok" if asked.startswith("healthz") else summary)
        names = [text.partition("=")[2] for text in query.get("fieldSelector", [])] or self.names
        nodes = [{"metadata": {"name": name}, "status": READY} for name in names if path == "/api/v1/nodes"]
        return 200, {}, json.dumps({"items": nodes})

    def call(self, nodes):
        self.names = [f"n{number}" for number in range(nodes)]
        api = Api("loopback", "test", lambda: http.client.HTTPConnection(*self.server_address, timeout=60), 60)
        return Caller(api, "InternalIP").call_all(0)


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_node_costs_two_requests_and_few_are_open_at_once(server):
    assert server.call(100)["reached"] == server.names
    assert server.asked.total() == 2 * 100 + 2
    assert server.most_open <= AT_ONCE


def test_a_429_is_waited_out(server, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server.refusal = lambda path: server.asked[path] == 1 and (429, {"Retry-After": 3}, "Too many requests")
    assert server.call(20)["reached"] == server.names
    assert pauses.count(3) == 2 * 20


def test_a_server_that_keeps_throttling_is_left_alone_and_no_kubelet_is_blamed(server, monkeypatch):
    monkeypatch.setattr(_kubelet_calls, "MOST_FAILURES", 4)
    server.refusal = lambda path: (429, {"Retry-After": 0}, "Too many requests")
    calls = server.call(5000)
    assert (calls["untried"], calls["failed"]) == (server.names, {})
    assert server.asked.total() <= 2 * TRIES * (4 + AT_ONCE) + 2


def test_a_gateway_that_forbids_the_request_is_not_taken_for_a_kubelet(server):
    server.refusal = lambda path: (403, {}, "<html>Forbidden</html>")
    calls = server.call(5000)
    assert (bool(calls["forbidden"]), calls["failed"]) == (True, {})
    assert server.asked.total() <= AT_ONCE + 2
