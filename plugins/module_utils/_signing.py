"""Use a private key where it lies. Only a signature or the public half leaves the node."""

from __future__ import annotations

import base64
import re
import subprocess
import threading
from typing import Any, TypedDict

from ._errors import InputError, StepError
from ._files import digest, read_text
from ._layout import Layout

# One node signs for every worker whose certificate has expired, and must not start thousands of processes at once.
_AT_ONCE = threading.BoundedSemaphore(8)
_PUBLIC = re.compile(r"-----BEGIN (CERTIFICATE(?: REQUEST)?)-----[A-Za-z0-9+/=\s]+-----END \1-----")


class KeyRequest(TypedDict):
    key_path: str


class SignRequest(KeyRequest):
    hash: str
    # In base64.
    data: str


class PemRequest(TypedDict):
    path: str


def openssl(arguments: list[str], key_path: str, data: bytes = b"") -> bytes:
    # With an empty password, an encrypted key fails and does not prompt.
    command = ["openssl", *arguments, key_path, "-passin", "pass:"]
    try:
        with _AT_ONCE:
            done = subprocess.run(command, input=data, capture_output=True, timeout=60)
    except FileNotFoundError:
        raise StepError("openssl is not installed on this node") from None
    except subprocess.TimeoutExpired:
        raise StepError(f"openssl did not finish with {key_path} in 60 s") from None
    if done.returncode or not done.stdout:
        first_line = done.stderr.decode("utf-8", "replace").strip().partition("\n")[0]
        raise StepError(f"openssl could not use {key_path}: {first_line[:200]}")
    return done.stdout


def sign(_: Layout, spec: SignRequest) -> dict[str, str]:
    if spec["hash"] not in ("sha256", "sha384", "sha512"):
        raise InputError(f"{spec['hash']!r} is not a hash to sign with")
    signature = openssl(["dgst", f"-{spec['hash']}", "-sign"], spec["key_path"], base64.b64decode(spec["data"]))
    return {"signature": base64.b64encode(signature).decode()}


def public_key(_: Layout, spec: KeyRequest) -> dict[str, str]:
    der = openssl(["pkey", "-pubout", "-outform", "DER", "-in"], spec["key_path"])
    return {"public_key": base64.b64encode(der).decode()}


def public_blocks(_: Layout, spec: PemRequest) -> dict[str, Any]:
    """The certificates and signing requests in a file, and nothing else of it."""
    try:
        text = read_text(spec["path"])
    except FileNotFoundError:
        return {"absent": True}
    return {"pem": "\n".join(match[0] for match in _PUBLIC.finditer(text)), "digest": digest(text)}
