"""A change to one of the operator's files: worked out in memory, described without secrets, then written."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._edits import apply_edits
from ...module_utils._errors import InputError, StepError
from ...module_utils._files import read_text, write_text
from ...module_utils._parallel import describe
from .._formats._fields import Field
from .._formats.yaml_text import change_list, set_scalar
from .config import Config, parse

_EMPTY = "apiVersion: v1\nkind: Config\n"


class Rewrite:
    def __init__(self, path: str) -> None:
        self.path = path
        self.original = self._read()
        self.text = self.original or ""
        # Each field that changes, with what it was and what it becomes.
        self.fields: dict[str, tuple[str, str]] = {}

    def _read(self) -> str | None:
        try:
            return read_text(self.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {describe(error)}") from None

    def config(self) -> Config:
        """The file as it now stands in memory."""
        config = Config()
        config.add(self.text, self.path)
        return config

    def set(self, holder: Field, label: str, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            if holder[key].raw() != value:
                self.text = apply_edits(self.text, set_scalar(self.text, self.path, holder[key].path, value))
                self.fields[f"{label} {key}".strip()] = _shown(key, holder[key].raw()), _shown(key, value)

    def put(self, kind: str, name: str, entry: dict[str, Any], summary: str) -> None:
        """Add a cluster, user or context, in place of any of that name."""
        if parse(self.text, self.path).value is None:
            self.text = f"{self.text.rstrip()}\n{_EMPTY}".lstrip()
        listed = parse(self.text, self.path)[f"{kind}s"].each()
        old = [index for index, one in enumerate(listed) if one["name"].raw() == name]
        edits = change_list(self.text, self.path, [f"{kind}s"], [{"name": name, kind: entry}], old)
        self.text = apply_edits(self.text, edits)
        self.fields[f"{kind} {name}"] = "(another)" if old else "", summary

    def write(self, run_id: str, private: bool) -> str | None:
        """Back the file up and replace it. Returns where the backup is. `private` narrows its mode to 0600."""
        backup = None if self.original is None else f"{self.path}.{run_id}.bak"
        try:
            os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
            with _locked(self.path):
                if self._read() != self.original:
                    raise StepError(f"{self.path} changed while it was being checked, so it was left alone.")
                if backup:
                    write_text(backup, self.original or "")
                    if private:
                        os.chmod(self.path, 0o600)  # before the key goes in
                write_text(self.path, self.text)
        except OSError as error:
            raise StepError(f"Cannot write {self.path}: {describe(error)}.") from None
        return backup


def _shown(key: str, value: str) -> str:
    if key.endswith("-data"):
        return value and "(embedded)"
    return re.sub(r"^(\w+://)?.*@", r"\1(login)@", value) if key in ("server", "proxy-url") else value


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """The lock that `kubectl config` takes."""
    lock = f"{path}.lock"
    try:
        os.close(os.open(lock, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        raise StepError(f"{lock} exists. If no kubectl is changing that file now, delete the lock.") from None
    try:
        yield
    finally:
        os.unlink(lock)
