"""Change one of the operator's files, or put a working context into one, keeping whatever already works there."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._errors import InputError, StepError
from ...module_utils._files import apply_edits, read_text, write_text
from ...module_utils._kubeconfig import listed
from ...module_utils._parallel import describe
from .._base.address import Address
from .._formats.fields import Field
from .._formats.kubeconfig import embed
from .._formats.yaml_text import change_list, set_scalar
from .client import Client, same_authority
from .config import Config, Selection, file_named_by, parse, read_pem
from .credentials import command_of
from .examine import Route, examine, find_route, no_route, reach, try_route

_EMPTY = "apiVersion: v1\nkind: Config\n"
# A cluster, user or context, as a kubeconfig has it.
Entry = dict[str, Any]


class Rewrite:
    """A kubeconfig that is changed in memory, and then written at once."""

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

    def put(self, kind: str, name: str, entry: Entry, summary: str) -> None:
        """Add a cluster, user or context, in place of any of that name."""
        if parse(self.text, self.path).value is None:
            self.text = f"{self.text.rstrip()}\n{_EMPTY}".lstrip()
        entries = listed(parse(self.text, self.path), kind)
        old = [index for index, other in enumerate(entries) if other["name"].raw() == name]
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


def export(
    source: Client, path: str, name: str, servers: Sequence[Address], proxy_url: str | None, minutes: int
) -> tuple[Rewrite, Client]:
    """The file with a context `name` that has `source`'s trust and user, and its client, which is known to work."""
    name, lasts_until = name or source.selection.context_name, time.time() + minutes * 60
    if source.insecure:
        raise StepError("A context with insecure-skip-tls-verify is not exported; give it the cluster's CA first.")
    file = Rewrite(path)
    entries = file.config().entries
    context = entries["context"].get(name)
    cluster_name, user_name = ((context[kind].raw() if context else "") or name for kind in ("cluster", "user"))

    if cluster_name in entries["cluster"]:
        _update_cluster(file, source, cluster_name, servers, proxy_url)
    else:
        cluster = _new_cluster(source, servers, proxy_url)
        file.put("cluster", cluster_name, cluster, _summary(source, cluster))
    if context:
        file.set(context, f"context {name}", {"cluster": cluster_name, "user": user_name})
    else:
        fresh = {**source.selection.context.value, "cluster": cluster_name, "user": user_name}
        file.put("context", name, fresh, f"cluster {cluster_name}, user {user_name}")
    root = parse(file.text, path)
    if not root["current-context"].raw():
        file.set(root, "", {"current-context": name})

    def exported() -> Client:
        return Client(file.config().select(name), source.environment, source.seconds)

    user, existing = _portable_user(source.selection.user), entries["user"].get(user_name)
    if existing is None or (existing.value != user and not _works_until(exported(), lasts_until)):
        for other, entry in entries["context"].items():
            if existing and entry["user"].raw() == user_name and entry["cluster"].raw() != cluster_name:
                raise _taken(path, f"its user {user_name!r} is also that of context {other!r}")
        file.put("user", user_name, user, f"the credential of {source.selection.user_name}")
    if (result := examine(exported())).step:
        raise StepError(f"The exported context would not work: {result.detail}.")
    return file, exported()


def _taken(path: str, cause: str) -> StepError:
    return StepError(f"{path} was left alone, since {cause}. Choose another name with apiwire_access_name.")


def _trust(source: Client) -> Route:
    return {"certificate-authority": "", "certificate-authority-data": embed(source.authority or "")}


def _new_cluster(source: Client, servers: Sequence[Address], proxy_url: str | None) -> Entry:
    failures = []
    for address in dict.fromkeys(servers):
        moved = {} if address == source.server.address else {"server": address.url, "tls-server-name": ""}
        route, result = try_route(source, moved if proxy_url is None else {**moved, "proxy-url": proxy_url})
        if not result.step:
            cluster = {**source.selection.cluster.value, **route, **_trust(source)}
            return {key: value for key, value in cluster.items() if value}
        failures.append(result)
    raise no_route(failures)


def _summary(source: Client, cluster: Entry) -> str:
    client = source.with_cluster({"proxy-url": "", "tls-server-name": "", **_trust(source), **cluster})
    proxy = f" through {client.proxy}" if cluster.get("proxy-url") else ""
    return f"{client.server}{proxy}" + (f", verified as {client.server_name}" if client.server_name else "")


def _update_cluster(file: Rewrite, source: Client, name: str, servers: Sequence[Address], proxy: str | None) -> None:
    entry = file.config().entries["cluster"][name]
    nobody = Field(None, file.path)
    existing = Client(Selection((file.path,), name, nobody, entry, nobody), source.environment, source.seconds)
    if existing.insecure or not same_authority(existing.authority, source.authority):
        # Every kubeadm cluster is named `kubernetes`. Only its own server can show that an entry means this cluster.
        if existing.insecure or reach(existing).verified or not reach(existing.with_cluster(_trust(source))).names:
            raise _taken(file.path, f"its cluster {name!r} trusts another CA and may be another cluster")
        file.set(entry, f"cluster {name}", _trust(source))
        existing = existing.with_cluster(_trust(source))
    elif existing.authority is None and existing.server.address not in servers:
        raise _taken(file.path, f"its cluster {name!r} has another server and no CA by which to know it")
    if not (existing.server.tls and reach(existing).route_works):
        file.set(entry, f"cluster {name}", find_route(existing, servers, proxy))


def _works_until(client: Client, until: float) -> bool:
    result = examine(client)
    return result.step == "unchecked" or not (result.step or client.credential().runs_out_before(until))


def _portable_user(user: Field) -> Entry:
    """The same credential, with nothing that depends on where its kubeconfig lies."""
    entry = dict(user.value or {})
    for key in ("client-certificate", "client-key"):
        if user[key].raw():
            entry[f"{key}-data"] = embed(read_pem(user, key) or "")
            del entry[key]
    if user["tokenFile"].raw():
        entry["tokenFile"] = file_named_by(user["tokenFile"])
    if user["exec"].value:
        entry["exec"] = {**entry["exec"], "command": command_of(user["exec"])}
    return entry
