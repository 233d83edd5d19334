"""Take a journal out of one lab, and put it into another.

A journal belongs to one cluster: to its directory, ports, CA, keys and date. Only those are exchanged, and the digests
with them. Every key, phase, `op` and argument stays as the release wrote it. None of the collection's code is used.
"""

import base64
import functools
import hashlib
import json
import re
import time
from datetime import timedelta

import pki
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from lab.system import write

from . import LAB

CONTROLLER = "controller"
_KEY, _CA = "<private key>", "<cluster CA>"
_KEYS = re.compile(r"(?<=client-key-data: )\S+|-----BEGIN [A-Z ]*PRIVATE KEY-----.+?-----END [A-Z ]*KEY-----", re.S)
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----\n", re.S)
_EMBEDDED = re.compile(r"(?<=client-certificate-data: )\S+")
_NUMBER = re.compile(r"(?<![\w+/.-])\d{4,5}(?![\w+/.-])")
_ISSUERS = {"CN=kubernetes": "ca", "CN=front-proxy-ca": "front-proxy-ca", "CN=etcd-ca": "etcd/ca"}


def digest(value):
    """As format 1 defines it."""
    data = value.encode() if isinstance(value, str) else b"\0" + json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()


def state_dir(lab, place):
    return lab.directory / "controller-state" if place == CONTROLLER else lab.path(place, "/var/lib/apiwire")


def run_ids(journal):
    """Oldest first."""
    began = {name.split("/")[2]: one["began"] for name, one in journal["files"].items() if name.endswith("/run.json")}
    return sorted(began, key=began.get)


def entries(journal):
    """Each change after its place, in the order in which they were made."""
    runs = run_ids(journal)
    changes = [(name.split("/"), one) for name, one in journal["files"].items() if not name.endswith("/run.json")]
    changes.sort(key=lambda change: (runs.index(change[0][2]), change[1]["sequence"]))
    return [(parts[0], entry) for parts, entry in changes]


def actions(journal):
    """Every check, restart and proof that a rollback is to make."""
    undos = (entry["undo"] for _, entry in entries(journal))
    return [action for undo in undos for part in ("checks", "reload", "prove") for action in undo[part]]


def _key(place, target):
    return f"{place}:{target['file']}" if "file" in target else f"{target['object']} {target['fields']}"


def originals(journal):
    """What each file and field held before the first change to it."""
    return {_key(place, entry["target"]): entry["content"] for place, entry in reversed(entries(journal))}


def present(lab, journal):
    """What each of them holds now."""
    return {_key(place, entry["target"]): _read(lab, place, entry["target"]) for place, entry in entries(journal)}


def _file(lab, place, path):
    # The light lab's paths are this machine's, and the full lab's are the node's.
    return pki.locate(lab, place, path.removeprefix(str(lab.path(place))))


def _read(lab, place, target):
    if "file" in target:
        file = _file(lab, place, target["file"])
        return [file.read_bytes().decode() if file.exists() else None]
    document = json.loads(lab.kubectl("get", "--raw", target["object"]))
    return [functools.reduce(_child, field, document) for field in target["fields"]]


def _child(parent, key):
    return parent[key] if isinstance(parent, list) else (parent or {}).get(key)


def _write(lab, place, target, parts):
    if "object" in target:
        pointers = ("/" + "/".join(str(key).replace("/", "~1") for key in field) for field in target["fields"])
        verbs = ("add" if part is None else "replace" for part in _read(lab, place, target))
        patch = [{"op": v, "path": p, "value": part} for v, p, part in zip(verbs, pointers, parts, strict=True)]
        *scope, resource, name = target["object"].split("/")
        namespace = ["-n", scope[-1]] if "namespaces" in scope else []
        lab.kubectl("patch", *namespace, resource, name, "--type=json", "-p", json.dumps(patch))
    elif parts == [None]:
        _file(lab, place, target["file"]).unlink(missing_ok=True)
    else:
        # By one rename, which a running API server notices at once.
        file = _file(lab, place, target["file"])
        write(file.with_name(".new"), parts[0], 0o600)
        file.with_name(".new").rename(file)


def _exchange(journal, in_any_text, in_content):
    """A copy with other texts, whose digests are those of the new contents."""

    def converted(value):
        return json.loads(in_any_text(json.dumps(value)))

    result, digests = converted(journal), {}
    pairs = list(zip(entries(journal), entries(result), strict=True))
    for (place, old), (_, new) in pairs:
        target = new["target"]
        for parts in (old["content"], journal["written"][_key(place, old["target"])]):
            changed = [in_content(place, target, part) if isinstance(part, str) else part for part in converted(parts)]
            digests.update({(_key(place, target), digest(a)): digest(b) for a, b in zip(parts, changed, strict=True)})
            if parts is old["content"]:
                new["content"] = changed
            else:
                result["written"][_key(place, target)] = changed
    for _, (place, new) in pairs:
        for side in ("before", "after"):
            new[side] = [digests[_key(place, new["target"]), one] for one in new[side]]
    return result


def _cluster_ca(lab):
    return base64.b64encode(lab.path("cp1", f"{pki.PKI}/ca.crt").read_bytes()).decode()


def take(lab, ports):
    """The lab's journals and what their runs wrote, without the lab's directory, CA and keys."""
    files = {
        f"{place}/{path.relative_to(state_dir(lab, place))}": json.loads(path.read_text())
        for place in (*lab.nodes, CONTROLLER)
        for path in sorted(state_dir(lab, place).glob("runs/*/*.json"))
    }
    journal = {"recorded": int(time.time()), "ports": ports, "files": files}
    journal["written"] = present(lab, journal)
    return _exchange(
        journal,
        lambda text: text.replace(str(lab.directory), LAB),
        lambda place, target, text: _KEYS.sub(_KEY, text).replace(_cluster_ca(lab), _CA),
    )


def _reissue(lab, recorded, own, age):
    """A certificate like this lab's own, with the SANs of the recorded one and as much of its life left."""
    issuer, key = pki.authority(lab, _ISSUERS[own.issuer.rfc4514_string()])
    dates = (date + timedelta(seconds=age) for date in (pki.begins(recorded), pki.ends(recorded)))
    builder = x509.CertificateBuilder(issuer.subject, own.subject, own.public_key(), recorded.serial_number, *dates)
    for extension in own.extensions:
        source = recorded if isinstance(extension.value, x509.SubjectAlternativeName) else own
        builder = builder.add_extension(
            source.extensions.get_extension_for_oid(extension.oid).value, extension.critical
        )
    return pki.pem(builder.sign(key, hashes.SHA256()))


def adapt(lab, journal, ports):
    """The journal as it would be had its runs been made just now, on this lab."""
    age = int(time.time()) - journal["recorded"]
    numbers = {str(port): str(ports[name]) for name, port in journal["ports"].items()}

    def in_any_text(text):
        text = _NUMBER.sub(lambda number: numbers.get(number[0], number[0]), text)
        return text.replace(LAB, str(lab.directory))

    @functools.cache
    def reissued(file, pem):
        return _reissue(lab, x509.load_pem_x509_certificate(pem.encode()), pki.read(file), age)

    def in_content(place, target, text):
        if "file" in target and (file := _file(lab, place, target["file"])).exists():
            text = _PEM.sub(lambda pem: reissued(file, pem[0]), text)
            text = _EMBEDDED.sub(
                lambda data: base64.b64encode(reissued(file, base64.b64decode(data[0]).decode()).encode()).decode(),
                text,
            )
            text = re.sub(_KEY, lambda _: _KEYS.search(file.read_text())[0], text)
        return text.replace(_CA, _cluster_ca(lab))

    adapted = _exchange(journal, in_any_text, in_content)
    for _, entry in entries(adapted):
        if "expires" in entry["undo"]:
            entry["undo"]["expires"] += age
    return adapted


def plant(lab, journal):
    """Leave the lab's files and objects as the runs of an adapted journal left them."""
    targets = {_key(place, entry["target"]): (place, entry["target"]) for place, entry in entries(journal)}
    for key, (place, target) in targets.items():
        _write(lab, place, target, journal["written"][key])
    for name, record in journal["files"].items():
        place, _, path = name.partition("/")
        write(state_dir(lab, place) / path, json.dumps(record, indent=1), 0o600)
