"""Find, merge and select from the operator's kubeconfig files, by kubectl's rules.

These files are read unmasked, so no value that may be secret is ever put in a message.
"""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...module_utils._errors import InputError
from ...module_utils._files import decode, read_text
from ...module_utils._parallel import describe
from .._formats.fields import Field
from .._formats.yaml_text import load_all

KINDS = ("cluster", "user", "context")


@dataclass(frozen=True, repr=False)
class Selection:
    """A context with its cluster and user. Each Field's `place` is the file that it came from."""

    files: tuple[str, ...]
    context_name: str
    context: Field
    cluster: Field
    user: Field

    @property
    def cluster_name(self) -> str:
        return self.context["cluster"].raw()

    @property
    def user_name(self) -> str:
        return self.context["user"].raw()


@dataclass(repr=False)
class Config:
    """Several files as one. The first file to set `current-context`, or to define a name, wins."""

    files: list[str] = field(default_factory=list)
    current: str = ""
    entries: dict[str, dict[str, Field]] = field(default_factory=lambda: {kind: {} for kind in KINDS})

    def add(self, text: str, path: str) -> None:
        root = parse(text, path)
        self.files.append(path)
        self.current = self.current or root["current-context"].raw()
        for kind in KINDS:
            self.entries[kind] = {**named(root, kind), **self.entries[kind]}

    def select(self, context: str | None) -> Selection:
        name = context or self.current
        if not name:
            raise InputError(f"{self._where} sets no current-context; name one of: {self._names('context')}")
        chosen = self._entry("context", name)
        cluster = self._entry("cluster", chosen["cluster"].raw())
        # kubectl goes on without credentials when the context names a user that does not exist.
        user = self.entries["user"].get(chosen["user"].raw(), Field(None, chosen.place))
        return Selection(tuple(self.files), name, chosen, cluster, user)

    @property
    def _where(self) -> str:
        return os.pathsep.join(self.files)

    def _names(self, kind: str) -> str:
        return ", ".join(sorted(self.entries[kind])) or "(none)"

    def _entry(self, kind: str, name: str) -> Field:
        if name not in self.entries[kind]:
            raise InputError(f"{self._where} has no {kind} named {name!r}; it has: {self._names(kind)}")
        return self.entries[kind][name]


def parse(text: str, path: str) -> Field:
    """A file's first document, which is all that kubectl reads. An empty file is a valid one."""
    is_empty = all(line.strip() in ("", "---") or line.lstrip().startswith("#") for line in text.splitlines())
    root = Field(None if is_empty else load_all(text, path)[0], path)
    if root["kind"].raw() not in ("", "Config"):
        raise InputError(f"{path} is not a kubeconfig: its kind is not Config")
    return root


def named(root: Field, kind: str) -> dict[str, Field]:
    found: dict[str, Field] = {}
    for entry in root[f"{kind}s"].each():
        if (name := entry["name"].raw()) in found:
            raise root[f"{kind}s"].refuse(f"has two entries named {name!r}, which kubectl refuses")
        found[name] = entry[kind]
    return found


def search_path(kubeconfig: str | None, environment: Mapping[str, str]) -> list[str]:
    listed = kubeconfig or environment.get("KUBECONFIG") or "~/.kube/config"
    return list(dict.fromkeys(os.path.abspath(os.path.expanduser(path)) for path in listed.split(os.pathsep) if path))


def load(kubeconfig: str | None, environment: Mapping[str, str]) -> Config:
    """Read `kubeconfig`, else KUBECONFIG, else ~/.kube/config. Files of a list that do not exist are passed over."""
    config, paths = Config(), search_path(kubeconfig, environment)
    for path in paths:
        try:
            config.add("" if path == os.devnull else read_text(path), path)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"cannot read {path}: {describe(error)}") from None
    if not config.files:
        raise InputError(f"there is no kubeconfig at {os.pathsep.join(paths)}")
    return config


def file_named_by(reference: Field) -> str:
    """A path in a kubeconfig is relative to that file, and not to where a symlink to it leads."""
    return os.path.normpath(os.path.join(os.path.dirname(reference.place), reference.raw()))


def read_named_by(reference: Field) -> str:
    try:
        return read_text(file_named_by(reference))
    except OSError as error:
        raise reference.refuse(f"names {file_named_by(reference)}, which cannot be read: {describe(error)}") from None


def material(holder: Field, key: str) -> str | None:
    """The PEM that is embedded in `key`-data, or that is in the file named by `key`."""
    data, reference = holder[f"{key}-data"], holder[key]
    if data.raw() and reference.raw():
        raise holder.refuse(f"has both {key} and {key}-data, which kubectl refuses")
    if not data.raw():
        return read_named_by(reference) if reference.raw() else None
    try:
        return decode(base64.b64decode(data.raw().replace("\r", "").replace("\n", ""), validate=True))
    except ValueError:
        raise data.refuse("is not base64, or is truncated") from None


def flag(setting: Field) -> bool:
    if not isinstance(setting.value, bool | None):
        raise setting.refuse("must be true or false, without quotes")
    return bool(setting.value)
