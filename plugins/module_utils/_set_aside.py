"""A file that is taken out of use by a rename, so that it comes back with its mode, owner, label and symlink."""

from __future__ import annotations

import os
from typing import Any

from ._errors import StepError
from ._files import read_text, write_text


def aside(path: str) -> str:
    """The kubelet ignores names that start with a dot."""
    directory, name = os.path.split(path)
    return os.path.join(directory, f".{name}.retired")


def _text(path: str) -> str | None:
    try:
        return read_text(path)
    except FileNotFoundError:
        return None


class AsideTarget:
    """Its one part is the file's text, or None while it is set aside."""

    def __init__(self, path: str) -> None:
        self.name = path

    def read(self) -> list[Any]:
        return [_text(self.name)]

    def replace(self, old: list[Any], new: list[Any]) -> None:
        if self.read() != old:
            raise StepError(f"{self.name} has just been changed by someone else, and was left as it is")
        if new[0] is None:
            os.rename(self.name, aside(self.name))
        elif _text(aside(self.name)) == new[0]:
            os.rename(aside(self.name), self.name)
        else:
            write_text(self.name, new[0])
