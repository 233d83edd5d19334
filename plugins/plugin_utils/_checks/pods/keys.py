"""The keys that each API server signs tokens with, and those that it accepts."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from ....module_utils._errors import InputError
from ....module_utils._token_keys import KeyFile, TokenKeys
from ..._base.x509 import read_certificates
from ..._cluster.cluster import Cluster, derived
from ..._cluster.node import Node
from .collect import TOKEN_KEYS


def _by_id(files: Iterable[KeyFile]) -> dict[str, str]:
    """Their public keys in PEM, by the id that Kubernetes puts in a token: the SHA-256 of the key in DER."""
    keys = {}
    for pem in (pem for file in files for pem in file.get("keys", [])):
        # The API server passes over a block that it cannot parse.
        with contextlib.suppress(ValueError, UnsupportedAlgorithm, InputError):
            is_certificate = "BEGIN CERTIFICATE" in pem
            key = (
                read_certificates(pem, "")[0].parsed.public_key()
                if is_certificate
                else load_pem_public_key(pem.encode())
            )
            der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
            key_id = base64.urlsafe_b64encode(hashlib.sha256(der).digest()).decode().rstrip("=")
            keys[key_id] = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    return keys


@dataclass(frozen=True, eq=False)
class Keys:
    """One API server's. Keys are given by id, and None stands for what could not be read."""

    node: Node
    files: list[KeyFile]
    # What it signs with once it has loaded its files, and those of them that it may be signing with now.
    signs: frozenset[str]
    signs_now: frozenset[str]
    # What it accepts once it has loaded its files, and now.
    accepts: frozenset[str] | None
    accepts_now: frozenset[str] | None
    # Whether /openid/v1/jwks is what says so.
    publishes: bool
    pems: dict[str, str]


def _keys(node: Node, reading: TokenKeys) -> Keys:
    signing, verifying, process = reading["signing"], reading["verifying"], node.process("apiserver")

    def is_loaded(file: KeyFile) -> bool:
        return bool(process and "error" not in file and file["changed"] < process["started"])

    written = frozenset(_by_id(verifying)) if verifying and not any("error" in file for file in verifying) else None
    served = frozenset(reading["served"]) if "served" in reading else None
    running = served or (written if all(map(is_loaded, verifying)) else None)
    signs = frozenset(_by_id(signing))
    # Where its own key cannot be read, a server that accepts one key alone signs with that.
    if not signs and running and len(running) == 1:
        signs = running
    # A change of mode or owner looks like one of content, so a key that it accepts counts as loaded too.
    signs_now = frozenset(_by_id(filter(is_loaded, signing))) | (signs & (running or frozenset()))
    return Keys(node, verifying, signs, signs_now, written, running, served is not None, _by_id([*verifying, *signing]))


@derived
def server_keys(cluster: Cluster) -> dict[str, Keys]:
    """By host, for the API servers whose keys were read."""
    readings = ((node, cluster.reading(node.name, TOKEN_KEYS) or {}) for node in cluster.control_plane)
    return {node.name: _keys(node, cast(TokenKeys, reading)) for node, reading in readings if "signing" in reading}


@dataclass(frozen=True)
class Gap:
    """The keys in use that one API server does not accept."""

    unwritten: frozenset[str]
    unloaded: frozenset[str]

    @property
    def keys(self) -> list[str]:
        return sorted(self.unwritten | self.unloaded)


@derived
def gaps(cluster: Cluster) -> dict[str, Gap]:
    """By host. In a rotation every server accepts both keys, whichever it signs with, so there is none."""
    servers = server_keys(cluster).values()
    signed = frozenset(key for server in servers for key in server.signs)
    signed_now = frozenset(key for server in servers for key in server.signs_now)
    found = {
        server.node.name: Gap(
            signed - (signed if server.accepts is None else server.accepts),
            signed_now - (signed_now if server.accepts_now is None else server.accepts_now),
        )
        for server in servers
    }
    return {host: gap for host, gap in found.items() if gap.keys}
