"""Clients that make fully verified requests all through a test, and count those that fail."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator

from .base import Lab

# One client stays on the server that it started with. The other follows the file, as each new kubectl would.
_CLIENTS = r"""
import base64, http.client, json, select, ssl, sys, tempfile, threading, time, yaml

def read():
    with open(sys.argv[1]) as stream:
        return yaml.safe_load(stream)

def server():
    return read()["clusters"][0]["cluster"]["server"].removeprefix("https://")

first, user = read()["clusters"][0]["cluster"], read()["users"][0]["user"]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.load_verify_locations(cadata=base64.b64decode(first["certificate-authority-data"]).decode())
with tempfile.NamedTemporaryFile() as pair:
    pair.write(base64.b64decode(user["client-certificate-data"]) + base64.b64decode(user["client-key-data"]))
    pair.flush()
    context.load_cert_chain(pair.name)
counts = {"staying": {}, "following": {}, "failures": []}

def ask(name, address):
    try:
        connection = http.client.HTTPSConnection(address, timeout=30, context=context)
        connection.request("GET", "/api/v1/namespaces/default")
        response = connection.getresponse()
        assert json.load(response)["kind"] == "Namespace", response.status
        connection.close()
        counts[name].setdefault(address, []).append(1)
    except Exception as error:
        counts["failures"].append(f"{name} {address}: {error!r}")

old, threads, due = server(), [], time.monotonic()
print(flush=True)
while not select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
    due += 0.1
    for name, address in (("staying", old), ("following", server())):
        threads.append(threading.Thread(target=ask, args=(name, address)))
        threads[-1].start()
for thread in threads:
    thread.join()
for name in ("staying", "following"):
    counts[name] = {address: len(done) for address, done in counts[name].items()}
print(json.dumps(counts))
"""


@contextlib.contextmanager
def traffic(lab: Lab) -> Iterator[dict]:
    """Two clients, each making ten requests a second on new connections. The result is filled in at the end."""
    argv = [*lab.on_controller(), sys.executable, "-c", _CLIENTS, str(lab.path("cp1", "/etc/kubernetes/admin.conf"))]
    result: dict = {}
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as clients:
        clients.stdout.readline()
        try:
            yield result
        finally:
            result.update(json.loads(clients.communicate("")[0]))
