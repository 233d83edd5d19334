"""What the survey does not tell of the cluster's CAs: further files that hold them, and where a run has renewed one."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator, TypedDict

from ._errors import ApiwireError
from ._files import read_text
from ._journal import Journal, run_summaries
from ._layout import Layout
from ._scan import Tree, Unreadable
from ._survey import CertificateFile, read_certificate


class Replacement(TypedDict):
    """A run has put a renewed CA in this file or object."""

    path: str
    at: float
    # The CA's `identity`, and when the old certificate ends.
    authority: str
    expires: float


class Authorities(TypedDict):
    files: dict[str, CertificateFile]
    replacements: list[Replacement]


def _named_files(layout: Layout) -> Iterator[str | None]:
    yield layout.flag_of("apiserver", "kubelet-certificate-authority")
    yield layout.flag_of("controller-manager", "root-ca-file")
    yield layout.flag_of("kubelet", "client-ca-file")
    with contextlib.suppress(OSError, ApiwireError, Unreadable):
        for config in Tree(read_text(layout.flag_of("kubelet", "config") or "")).documents[:1]:
            yield config["authentication"]["x509"]["clientCAFile"].raw()
    # A kubelet that is down names none. kubespray gives etcd's to workers whose network plugin uses etcd.
    yield from (os.path.join(layout.directory, name, "ca.crt") for name in ("pki", "ssl"))
    yield layout.under_root("/etc/ssl/etcd/ssl/ca.pem")


def _replacements(state_dir: str) -> Iterator[Replacement]:
    for run in run_summaries(state_dir):
        journal = Journal(state_dir, run["id"])
        for sequence in journal.sequences():
            # The survey reports a journal that is damaged.
            with contextlib.suppress(OSError, ApiwireError):
                entry = journal.entry(sequence)
                undo, path = entry["undo"], entry["target"].get("file") or entry["target"].get("object")
                if path and entry["state"] != "undone":
                    at = os.stat(journal.path(sequence)).st_mtime
                    for authority, expires in undo.get("authorities", {}).items():
                        yield {"path": path, "at": at, "authority": authority, "expires": expires}


def read_authorities(layout: Layout, _: object) -> Authorities:
    paths = [] if layout.other_layout else [path for path in _named_files(layout) if path and os.path.exists(path)]
    return {
        "files": {path: read_certificate(path, None) for path in paths},
        "replacements": list(_replacements(layout.state_dir)),
    }
