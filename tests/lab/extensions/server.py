"""An admission webhook, a conversion webhook and an aggregated API in one. It runs in a pod, or in a thread.

Like many real servers, it reads its certificate only when it starts.
"""

import contextlib
import json
import os
import socketserver
import ssl
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler

AUTHENTICATION = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.path.partition("?")[0].removeprefix("/apis/")
        if api.count("/") == 1 and not api.startswith("/"):
            self._reply(200, {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api, "resources": []})
        else:
            self._reply(404, {})

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = {"uid": request["uid"], "allowed": True}
        if review["kind"] == "ConversionReview":
            converted = [{**one, "apiVersion": request["desiredAPIVersion"]} for one in request["objects"]]
            response = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": converted}
        self._reply(200, {**review, "response": response})

    def _reply(self, status, body):
        # Each reply closes its connection, so every call picks a backend anew.
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    """With no `pair` it speaks plain HTTP. `settings` gives extension-apiserver-authentication's data, and makes it
    judge clients as KubeVirt CDI did before 1.21.0: by the allowed names, even if there are none."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address, pair=None, settings=None):
        super().__init__(address, _Handler)
        self._settings = settings
        self._usual, self._refusing = (pair and self._context(pair) for _ in range(2))
        if settings:
            # Python has no hook to judge a certificate. At this level OpenSSL turns down the front proxy's RSA key,
            # with the same "bad certificate" alert, at the same point of the handshake.
            self._refusing.set_ciphers("DEFAULT:@SECLEVEL=3")
            for context in (self._usual, self._refusing):
                context.verify_mode = ssl.CERT_OPTIONAL
                context.load_verify_locations(cadata=settings()["requestheader-client-ca-file"])

    @staticmethod
    def _context(pair):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*pair)
        return context

    def finish_request(self, request, client):
        request.settimeout(60)
        context = self._usual
        if self._settings and "front-proxy-client" not in self._settings()["requestheader-allowed-names"]:
            context = self._refusing
        try:
            with context.wrap_socket(request.dup(), server_side=True) if context else request.dup() as stream:
                _Handler(stream, client, self)
        except ssl.SSLError:
            # Closing on unread data would reset the connection, and the client might miss the alert.
            request.settimeout(60)
            while request.recv(4096):
                pass

    def handle_error(self, *_):
        pass

    def start(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self


def _watched_settings():
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}{AUTHENTICATION}"
    context, latest = ssl.create_default_context(cafile=f"{account}/ca.crt"), {}
    with open(f"{account}/token") as token:
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token.read()}"})

    def watch(until):
        while not until():
            with contextlib.suppress(OSError), urllib.request.urlopen(request, timeout=3, context=context) as reply:
                latest.update(json.load(reply)["data"])
            threading.Event().wait(1)

    watch(lambda: latest)
    threading.Thread(target=watch, args=[bool], daemon=True).start()
    return lambda: latest


if __name__ == "__main__":
    picky = _watched_settings() if os.environ.get("PICKY") else None
    Server(("0.0.0.0", 9443), ("/tls/tls.crt", "/tls/tls.key"), picky).serve_forever()
