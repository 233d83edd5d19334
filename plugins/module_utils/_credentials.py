"""TLS contexts from a node's kubeconfigs. Keys are used here and go no further."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
import ssl
import tempfile
from typing import Iterator

from ._errors import InputError
from ._files import CERTIFICATE, decode, encode, read_text
from ._kubeconfig import referenced_path
from ._scan import values

PARTIAL_CHAIN = 0x80000  # As in Go, any certificate in a bundle is an anchor. Python names this flag from 3.10.


def _accept_what_go_does(context: ssl.SSLContext, level: int = 1) -> None:
    """The system's OpenSSL policy does not bind Kubernetes. At level 3 it would refuse kubeadm's 2048-bit keys."""
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(f"HIGH:!aNULL:!kDHE:@SECLEVEL={level}")


def client_context(ca_pem: str | None = None) -> ssl.SSLContext:
    """A context that checks the chain against `ca_pem` if given. SANs are left to the caller."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    _accept_what_go_does(context)
    if ca_pem is None:
        context.verify_mode = ssl.CERT_NONE
    else:
        context.verify_flags |= PARTIAL_CHAIN
        context.load_verify_locations(cadata="\n".join(CERTIFICATE.findall(ca_pem)))
    return context


def referenced_paths(path: str, text: str, key: str) -> list[str]:
    return [referenced_path(path, reference) for reference in values(text, key)]


def _pems(path: str, text: str, key: str) -> Iterator[str]:
    """Both the embedded one and the file's. client-go refuses to have both, which the controller reports."""
    for value in values(text, f"{key}-data"):
        with contextlib.suppress(ValueError):
            yield decode(base64.b64decode(value))
    for referenced in referenced_paths(path, text, key):
        with contextlib.suppress(OSError, InputError):
            yield read_text(referenced)


def authority_of(path: str) -> str:
    return "\n".join(_pems(path, read_text(path), "certificate-authority"))


def is_pair(certificate: str, key: str) -> bool:
    """Whether they belong together, however weak they are."""
    return load_pair(client_context(), certificate, key, level=0)


def load_pair(context: ssl.SSLContext, certificate: str, key: str, *, level: int = 1) -> bool:
    """Give the context this certificate and key, and say whether they belong together."""
    _accept_what_go_does(context, level)
    # OpenSSL reads only files. This one has no name, so nothing is left behind.
    with open(os.memfd_create("pair"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile() as stream:
        stream.write(encode(f"{certificate}\n{key}\n"))
        stream.flush()
        name = f"/proc/self/fd/{stream.fileno()}" if hasattr(os, "memfd_create") else f"/dev/fd/{stream.fileno()}"
        stream.seek(0)
        try:
            context.load_cert_chain(name, password=lambda: b"")
        except ssl.SSLError:
            return False
    return True


def load_credential(context: ssl.SSLContext, path: str) -> str:
    """Give the context a kubeconfig's client certificate: `loaded`, `mismatch`, `several` or `none`."""
    text = read_text(path)
    certificates = sorted(set(_pems(path, text, "client-certificate")))
    if len(certificates) != 1:
        return "several" if certificates else "none"
    for certificate, key in itertools.product(certificates, _pems(path, text, "client-key")):
        if load_pair(context, certificate, key):
            return "loaded"
    return "mismatch"
