"""What is there: every reading of a run, as plain JSON with no secret in it."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._files import digest
from ...module_utils._parallel import describe
from .._base.settings import Settings
from .._installers.registry import Declared
from .context import Context

FORMAT = 1
_KIND = "apiwire.k8s snapshot"
_LARGEST = 1 << 30
# Like nodes repeat the same certificates and files, so a text of this length is kept once and "@7" stands for it.
_LONG = 40
# What bears on the findings. Who ran it, and what a job prepared, stay out of a file that is passed around.
_CONTEXT = ("job", "started", "hosts", "excluded", "lost", "listed", "etcd_hosts", "arguments")


@dataclass
class Snapshot:
    # When the first readings came back, by the controller's clock. Rules use it as "now".
    time: float
    # By place and then by name. A node's first reading is "survey"; one that failed has an `error`.
    readings: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    # By host: the address that Ansible connects to, and the programs that the operator says it does not run.
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)
    # How the API was reached (`via`, `server`, `identity`), or the `error` of each place that could not reach it.
    api: dict[str, Any] = field(default_factory=dict)
    # The results of API queries, by name.
    objects: dict[str, dict[str, Any]] = field(default_factory=dict)


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    return [_map_texts(item, change) for item in value] if isinstance(value, list | tuple) else value


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def dump_snapshot(context: Context, snapshot: Snapshot) -> str:
    texts: dict[str, str] = {}

    def refer(text: str) -> str:
        if len(text) < _LONG and not text.startswith("@"):
            return text
        return texts.get(text) or texts.setdefault(text, f"@{len(texts)}")

    about = {name: getattr(context, name) for name in _CONTEXT}
    about.update(settings={**asdict(context.settings), "report_dir": ""}, declared=asdict(context.declared))
    content = {"context": about, **_map_texts(vars(snapshot), refer), "texts": list(texts)}
    body = _compact(content)
    return f'{{"kind":"{_KIND}","format":{FORMAT},"sha256":"{digest(body)}","content":{body}}}\n'


def _read(path: str) -> Any:
    try:
        about = os.stat(path)
        if not stat.S_ISREG(about.st_mode):
            raise InputError(f"{path} is not a file. Name the snapshot.json in a run's apiwire_report_dir")
        if about.st_size > _LARGEST:
            raise InputError(f"{path} is larger than the limit of {_LARGEST >> 30} GiB")
        with open(path, "rb") as stream:
            return json.load(stream)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {describe(error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON, or was cut short: {describe(error)}") from None


def _known(kind: type, values: dict[str, Any]) -> Any:
    """Another release may have more fields or fewer."""
    return kind(**{entry.name: values[entry.name] for entry in fields(kind) if entry.name in values})


def load_snapshot(path: str) -> tuple[Context, Snapshot]:
    document = _read(path)
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise InputError(f"{path} is not a snapshot. Name the snapshot.json in a run's apiwire_report_dir")
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade apiwire.k8s")
    damaged = InputError(f"{path} is damaged: its content is not what was saved. Copy it again, or take a new one")
    try:
        content = document.pop("content")
        if version != FORMAT or digest(_compact(content)) != document["sha256"]:
            raise damaged
        texts, about = content.pop("texts"), content.pop("context")
        about.update(settings=_known(Settings, about["settings"]), declared=_known(Declared, about["declared"]))
        expanded = _map_texts(content, lambda text: texts[int(text[1:])] if text.startswith("@") else text)
        return _known(Context, about), _known(Snapshot, expanded)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise damaged from None


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
