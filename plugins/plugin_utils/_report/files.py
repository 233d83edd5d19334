"""Write a run's reports, and leave none of an earlier run's beside them."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._files import write_text
from ...module_utils._parallel import describe
from .._cluster.cluster import Cluster
from .._memory import without_collector
from .._snapshot import dump_snapshot
from .html import as_html
from .junit import as_junit

# Reported as a run starts, so that one that is killed does not leave an earlier verdict standing.
UNFINISHED = "This run has not finished: it is still going, or it was killed."


def _as_json(report: dict[str, Any]) -> str:
    """One line for each finding and path, which suits grep and diff."""

    def spell(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f" {json.dumps(key)}: {spell(value)}" for key, value in report.items()) + "\n}\n"


@contextlib.contextmanager
def _alone_in(directory: str) -> Iterator[None]:
    """Two runs may share a directory, and under the free strategy every host writes its refusal there."""
    os.makedirs(directory, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a directory.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@without_collector()
def write_reports(directory: str, report: dict[str, Any], cluster: Cluster | None, inputs: Sequence[str] = ()) -> None:
    """`inputs` are the snapshots being judged, which stay even if one of them lies in this directory."""
    renderers = {"report.json": _as_json, "junit.xml": as_junit, "report.html": as_html}
    snapshot = os.path.join(directory, "snapshot.json")
    is_input = os.path.realpath(snapshot) in map(os.path.realpath, inputs)
    try:
        with _alone_in(directory):
            # All go first, so that a full disk cannot leave a mixture of two runs.
            for name in [*renderers, *["snapshot.json"] * (not is_input)]:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(os.path.join(directory, name))
            for name, render in renderers.items():
                write_text(os.path.join(directory, name), render(report), 0o644)
            if cluster and not is_input:
                write_text(snapshot, dump_snapshot(cluster.context, cluster.snapshot), 0o600)
    except OSError as error:
        raise InputError(f"apiwire_report_dir: cannot write to {directory}: {describe(error)}") from None
