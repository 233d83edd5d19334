"""The things that a step can change: a file, or some fields of one API object. Both are a list of parts."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Union

from ._api import ApiError
from ._errors import StepError
from ._files import digest, read_text, write_text

if TYPE_CHECKING:
    from ._layout import Layout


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

    def _parts(self, found: Any) -> list[Any]:
        parts = []
        for field in self.fields:
            value = found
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
            found = self.api.request("GET", self.name)
            if self._parts(found) == new:
                return
            if self._parts(found) != old:
                raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
            version = found["metadata"]["resourceVersion"]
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


Target = Union[FileTarget, ObjectTarget]


def open_target(layout: Layout, spec: dict[str, Any]) -> Target:
    return FileTarget(spec["file"]) if "file" in spec else ObjectTarget(layout, spec["object"], spec["fields"])


def digests(parts: list[Any]) -> list[str]:
    return [digest(part) for part in parts]
