"""Find and merge the operator's kubeconfig files as kubectl does, and read the files that they name.

These files are read unmasked, so no value that may be secret is ever put in a message.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...module_utils._errors import InputError
from ...module_utils._files import read_text
from ...module_utils._kubeconfig import Choice, listed, referenced_path, select
from ...module_utils._parallel import describe
from .._formats.fields import Field
from .._formats.kubeconfig import check_unique, data_or_file, embedded
from .._formats.yaml_text import load_all

KINDS = ("cluster", "user", "context")
DEFAULT_FILE = "~/.kube/config"


@dataclass(frozen=True, repr=False)
class Selection:
    """A context with its cluster and user. Each Field's `place` is the file that it came from."""

    files: tuple[str, ...]
    context_name: str
    context: Field
    cluster: Field
    user: Field
    # Of a credential that is in no kubeconfig: whose it is, and where it came from.
    identity: str = ""
    # The addresses that no proxy applies to, not even `proxy-url`.
    no_proxy: str = ""

    @property
    def who(self) -> str:
        return self.identity or f"user {self.user_name!r} of context {self.context_name!r} in {self.context.place}"

    @property
    def cluster_name(self) -> str:
        return self.context["cluster"].raw()

    @property
    def user_name(self) -> str:
        return self.context["user"].raw()


@dataclass(repr=False)
class Config:
    """Several files as one."""

    roots: list[Field] = field(default_factory=list)
    entries: dict[str, dict[str, Field]] = field(default_factory=lambda: {kind: {} for kind in KINDS})

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(root.place for root in self.roots)

    def add(self, text: str, path: str) -> None:
        root = parse(text, path)
        self.roots.append(root)
        for kind in KINDS:
            check_unique(listed(root, kind), kind)
            for entry in listed(root, kind):
                self.entries[kind].setdefault(entry["name"].raw(), entry[kind])

    def select(self, context_name: str | None) -> Selection:
        context, cluster, user = select(self.roots, context_name)
        if not context.name:
            raise InputError(f"{self._where} sets no current-context; name one of: {self._names('context')}")
        chosen = self._required("context", context)
        # kubectl goes on without credentials when the context names a user that does not exist.
        nobody = Field(None, chosen.place)
        return Selection(self.files, context.name, chosen, self._required("cluster", cluster), user.value or nobody)

    @property
    def _where(self) -> str:
        return os.pathsep.join(self.files)

    def _names(self, kind: str) -> str:
        return ", ".join(sorted(self.entries[kind])) or "(none)"

    def _required(self, kind: str, choice: Choice[Field]) -> Field:
        if choice.value is None:
            raise InputError(f"{self._where} has no {kind} named {choice.name!r}; it has: {self._names(kind)}")
        return choice.value


def parse(text: str, path: str) -> Field:
    """A file's first document, which is all that kubectl reads. An empty file is a valid one."""
    is_empty = all(line.strip() in ("", "---") or line.lstrip().startswith("#") for line in text.splitlines())
    root = Field(None if is_empty else load_all(text, path)[0], path)
    if root["kind"].raw() not in ("", "Config"):
        raise InputError(f"{path} is not a kubeconfig: its kind is not Config")
    return root


def load(kubeconfig: str | None, environment: Mapping[str, str]) -> Config:
    """Read `kubeconfig`, else KUBECONFIG, else ~/.kube/config. Files of a list that do not exist are passed over."""
    given = kubeconfig or environment.get("KUBECONFIG") or DEFAULT_FILE
    paths = dict.fromkeys(os.path.abspath(os.path.expanduser(path)) for path in given.split(os.pathsep) if path)
    config = Config()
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
    return os.path.normpath(referenced_path(reference.place, reference.raw()))


def read_named_by(reference: Field) -> str:
    try:
        return read_text(file_named_by(reference))
    except OSError as error:
        raise reference.refuse(f"names {file_named_by(reference)}, which cannot be read: {describe(error)}") from None


def read_pem(holder: Field, key: str) -> str | None:
    data, reference = data_or_file(holder, key)
    if data.raw():
        return embedded(data)
    return read_named_by(reference) if reference.raw() else None
