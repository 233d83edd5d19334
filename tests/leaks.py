"""Look for a lab's secrets in what a run printed and saved."""

import base64
import re

PLANTED = "planted"
_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(.*?)-----END", re.S)


def real_secrets(lab):
    """A piece of every private key on the nodes, in each spelling that it has there, and the bootstrap tokens."""
    found = set()
    for node in lab.nodes:
        for directory in ("/etc/kubernetes", "/var/lib/kubelet/pki", "/root/.kube"):
            for path in filter(lambda path: path.is_file(), lab.path(node, directory).rglob("*")):
                text = path.read_text(errors="replace")
                for embedded in re.findall(r"client-key-data: (\S+)", text):
                    found.add(embedded[-200:-160])
                    text += base64.b64decode(embedded).decode()
                # The start of a key is its public half, which certificates hold too.
                found.update(body.split()[-2] for body in _KEY.findall(text))
    tokens = lab.kubectl("get", "secrets", "-n", "kube-system", "-o", "jsonpath={.items[*].data.token-secret}")
    found.update(base64.b64decode(token).decode() for token in tokens.split())
    assert len(found) > 20
    return found


def leaked(run, secrets):
    texts = {"the output": run.output, **{path.name: path.read_text() for path in run.report_dir.iterdir()}}
    assert {"report.json", "report.html", "junit.xml", "snapshot.json"} <= texts.keys()
    found = [(name, secret) for name, text in texts.items() for secret in secrets if secret in text]
    return found + [(name, hit) for name, text in texts.items() for hit in set(re.findall(rf"{PLANTED}[\w-]*", text))]
