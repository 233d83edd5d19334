"""What a step can change: a file, an object's fields, or an entry of etcd's member list."""

from __future__ import annotations

import os
from typing import Any, Protocol, TypedDict

from ._api import ApiError
from ._errors import ApiwireError, StepError
from ._files import read_text, write_text
from ._journal import Damaged, Journal, TargetSpec, digests
from ._layout import Layout
from ._parallel import describe
from ._set_aside import AsideTarget


class Target(Protocol):
    name: str

    def read(self) -> list[Any]: ...

    def replace(self, old: list[Any], new: list[Any]) -> None: ...


class FileTarget:
    def __init__(self, path: str) -> None:
        self.name = path

    def read(self) -> list[Any]:
        try:
            return [read_text(self.name)]
        except FileNotFoundError:
            return [None]

    def replace(self, old: list[Any], new: list[Any]) -> None:
        if self.read() != old:
            raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
        if new[0] is None:
            os.unlink(self.name)
        else:
            write_text(self.name, new[0])


class ObjectTarget:
    def __init__(self, layout: Layout, path: str, fields: list[list[Any]]) -> None:
        self.api, self.name, self.fields = layout.open_api(), path, fields

    def _parts(self, item: Any) -> list[Any]:
        parts = []
        for field in self.fields:
            value = item
            for key in field:
                try:
                    value = value[key]
                except (LookupError, TypeError):
                    value = None
            parts.append(value)
        return parts

    def read(self) -> list[Any]:
        return self._parts(self.api.request("GET", self.name))

    def replace(self, old: list[Any], new: list[Any]) -> None:
        # Controllers write other fields all the time, so a conflict is retried while ours are untouched.
        for _ in range(5):
            item = self.api.request("GET", self.name)
            if self._parts(item) == new:
                return
            if self._parts(item) != old:
                raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
            version = item["metadata"]["resourceVersion"]
            patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
            patch += [_operation(*change) for change in zip(self.fields, old, new) if change[1] != change[2]]
            try:
                self.api.request("PATCH", f"{self.name}?fieldManager=apiwire", patch, "application/json-patch+json")
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        raise StepError(f"{self.name} keeps changing, and was left as it is")


def _operation(field: list[Any], old: Any, new: Any) -> dict[str, Any]:
    pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in field)
    if new is None:
        return {"op": "remove", "path": pointer}
    return {"op": "add" if old is None else "replace", "path": pointer, "value": new}


def open_target(layout: Layout, spec: TargetSpec) -> Target:
    if spec.get("aside"):
        return AsideTarget(spec["file"])
    if "etcd" in spec:
        from ._etcd_client import Etcd, MemberTarget
        from ._etcd_settings import instance_at

        return MemberTarget(Etcd(instance_at(layout, spec["etcd"]), layout.seconds), spec["member"])
    return FileTarget(spec["file"]) if "file" in spec else ObjectTarget(layout, spec["object"], spec["fields"])


class RunRequest(TypedDict):
    run: str


def describe_run(layout: Layout, spec: RunRequest) -> dict[str, Any]:
    """A run's entries without their content, each with the digests of what its target holds now."""
    journal, entries, damaged = Journal(layout.state_dir, spec["run"]), [], []
    for sequence in journal.sequences():
        try:
            entry = journal.entry(sequence)
        except Damaged:
            damaged.append(journal.path(sequence))
            continue
        del entry["content"]
        try:
            entry["now"] = digests(open_target(layout, entry["target"]).read())
        except (OSError, ApiwireError) as error:
            entry["error"] = describe(error)
        entries.append(entry)
    return {"entries": entries, "damaged": damaged}
