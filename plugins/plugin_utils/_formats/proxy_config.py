"""Read and change where a node-local nginx or haproxy sends its connections."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...module_utils._errors import InputError
from ...module_utils._files import Edit, apply_edits
from ...module_utils._mask import SECTIONS, Word, is_masked, is_nginx, statements
from ...module_utils._scan import CONTROL, Unreadable
from .._base.address import Address, canonical_host, parse_port
from .yaml_text import CAUSES, check_text, newline_of, refusal


@dataclass(frozen=True)
class Listener:
    listen: list[Address]
    upstreams: list[Address]


@dataclass
class _Statement:
    words: list[Word]
    end: int
    body: list[_Statement] = field(default_factory=list)

    def word(self, index: int) -> str:
        return self.words[index].text.strip("\"'") if index < len(self.words) else ""

    def find(self, *names: str) -> list[_Statement]:
        return [statement for statement in self.body if statement.word(0) in names]


@dataclass
class _Route:
    listener: Listener
    servers: list[_Statement]
    """The statement behind each upstream."""


class _Config:
    def __init__(self, text: str, place: str) -> None:
        check_text(text, place, CONTROL)
        if text.startswith("\ufeff"):
            raise InputError(f"{place} starts with a byte-order mark, which nginx and haproxy refuse; remove it")
        self._text, self._place = text, place
        self.nginx = is_nginx(text)
        self.address_index = 1 if self.nginx else 2
        try:
            self.routes = self._nginx_routes() if self.nginx else self._haproxy_routes()
        except Unreadable as error:
            raise refusal(text, place, error.offset, CAUSES[error.cause]) from None
        if not self.routes:
            raise InputError(f"{place} forwards no TCP port; it may be truncated, or include the file that does")
        if not self.nginx and not text.endswith("\n"):
            raise refusal(text, place, len(text), "haproxy refuses a last line with no line end; it may be truncated")

    def refuse(self, statement: _Statement, cause: str) -> InputError:
        return refusal(self._text, self._place, statement.end - 1, cause)

    def _address(self, statement: _Statement, word: str, default_port: int | None = None) -> Address:
        if is_masked(word):
            raise self.refuse(statement, "an address was masked, since it is malformed or may hold a secret")
        any_host = "::" if word.startswith("ipv6@") else "0.0.0.0"
        word = re.sub(r"^ipv[46]@", "", word)
        # haproxy ends an IPv6 address at its last colon, brackets or not.
        host, _, port = word.rpartition(":")
        if default_port and (not host or word.endswith("]")):
            host, port = word, str(default_port)
        try:
            return Address(any_host if host in ("", "*") else canonical_host(host), parse_port(port))
        except InputError as error:
            raise self.refuse(statement, str(error)) from None

    def _route(self, holder: _Statement, listen: list[Address], servers: list[_Statement]) -> _Route:
        servers = [server for server in servers if not {"down", "disabled"} & {word.text for word in server.words[2:]}]
        if not servers:
            raise self.refuse(holder, "this listener has no upstream server; the file may be truncated")
        # Given no port, haproxy connects to the one that the client did.
        port = None if self.nginx else listen[0].port
        upstreams = [self._address(server, server.word(self.address_index), port) for server in servers]
        return _Route(Listener(listen, upstreams), servers)

    def _nginx_tree(self) -> _Statement:
        stack = [_Statement([], 0)]
        for words, closer in statements(self._text, nginx=True):
            statement = _Statement(words, closer.end)
            if closer.text in ("}", "") and (words or (len(stack) == 1) == bool(closer.text)):
                raise self.refuse(statement, "a ; or brace is missing or out of place; the file may be truncated")
            if closer.text == "}":
                stack.pop()
            else:
                stack[-1].body.append(statement)
            if closer.text == "{":
                stack.append(statement)
        return stack[0]

    def _nginx_routes(self) -> list[_Route]:
        routes = []
        for stream in self._nginx_tree().find("stream"):
            groups = {group.word(1): group.find("server") for group in stream.find("upstream")}
            for server in stream.find("server"):
                binds = [
                    bind
                    for bind in server.find("listen")
                    if not bind.word(1).startswith("unix:") and "udp" not in [word.text for word in bind.words]
                ]
                for target in server.find("proxy_pass") if binds else []:
                    if target.word(1) not in groups and ":" not in target.word(1):
                        raise self.refuse(target, "proxy_pass names no upstream block of this file")
                    listen = [self._address(bind, bind.word(1)) for bind in binds]
                    routes.append(self._route(server, listen, groups.get(target.word(1), [target])))
        return routes

    def _haproxy_routes(self) -> list[_Route]:
        root = _Statement([], 0)
        for words, _ in statements(self._text, nginx=False):
            if words and words[0].text in SECTIONS:
                root.body.append(_Statement(words, words[-1].end))
            elif words and root.body:
                root.body[-1].body.append(_Statement(words, words[-1].end))
        backends = {section.word(1): section for section in root.find("backend", "listen")}
        routes, defaults = [], []
        for section in root.find("defaults", "frontend", "listen"):
            if section.word(0) == "defaults":
                defaults = section.find("default_backend")
                continue
            own = [section] if section.find("server") else []
            uses = section.find("use_backend") + (section.find("default_backend") or ([] if own else defaults))
            if missing := [use for use in uses if use.word(1) not in backends]:
                raise self.refuse(missing[0], "this backend is not defined; the file may be truncated")
            targets = own + [backends[name] for name in dict.fromkeys(use.word(1) for use in uses)]
            listen = [
                self._address(bind, word)
                for bind in section.find("bind")
                for word in bind.word(1).split(",")
                if not word.startswith("/")
            ]
            if listen and targets:
                routes.append(self._route(section, listen, [line for to in targets for line in to.find("server")]))
                if len(targets) > 1:
                    routes[-1].servers = []
        return routes


def read_proxy_config(text: str, place: str) -> list[Listener]:
    """The listeners that forward connections. Health and statistics listeners do not."""
    return [route.listener for route in _Config(text, place).routes]


def _line(text: str, statement: _Statement) -> tuple[int, int] | None:
    """The span from the end of the line before to the end of this one, if the statement has it to itself."""
    start = text.rfind("\n", 0, statement.words[0].start)
    after = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?=[\r\n]|\Z)").match(text, statement.end)
    if start < 0 or not after or text[start : statement.words[0].start].strip():
        return None
    return start - text.endswith("\r", 0, start), after.end()


def _copies(config: _Config, text: str, sibling: _Statement, addresses: list[Address]) -> Edit:
    """New statements after `sibling`, with its options."""
    options = text[sibling.words[config.address_index].end : sibling.end]
    if sibling.word(0) != "server" or is_masked(options) or re.search(r"\b(backup|id|cookie)\b", options):
        raise config.refuse(sibling, "this server cannot be copied, as its options are masked or its own; add by hand")
    span = _line(text, sibling)
    lead = newline_of(text) + text[span[0] : sibling.words[0].start].lstrip("\r\n") if span else " "
    added = ""
    for address in addresses:
        name = re.sub(r"[^\w.]+", "-", str(address)).strip("-")
        while re.search(rf"\sserver\s+{re.escape(name)}\s", text + added):
            name += "_"
        added += f"{lead}server {address if config.nginx else f'{name} {address}'}{options}"
    end = span[1] if span else sibling.end
    return Edit(end, end, added)


def set_upstreams(text: str, place: str, port: int, upstreams: Sequence[Address]) -> list[Edit]:
    config = _Config(text, place)
    chosen = [route for route in config.routes if any(address.port == port for address in route.listener.listen)]
    if not chosen or not upstreams:
        cause = "needs at least one upstream" if chosen else "has no listener"
        raise InputError(f"{place} {cause} on port {port}")
    route = chosen[0]
    if all(set(other.listener.upstreams) == set(upstreams) for other in chosen):
        return []
    if not route.servers:
        raise InputError(f"{place}: the listener on port {port} has several backends; change it by hand")
    added = [address for address in dict.fromkeys(upstreams) if address not in route.listener.upstreams]
    edits = []
    for server, address in zip(route.servers, route.listener.upstreams, strict=True):
        if address in upstreams:
            continue
        if added:
            word = server.words[config.address_index]
            quote = word.text[0] if word.text[0] in "\"'" else ""
            edits.append(Edit(word.start, word.end, f"{quote}{added.pop(0)}{quote}"))
        else:
            edits.append(Edit(*(_line(text, server) or (server.words[0].start, server.end)), ""))
    if added:
        primaries = [server for server in route.servers if "backup" not in [word.text for word in server.words]]
        edits.append(_copies(config, text, (primaries or route.servers)[-1], added))
    expected = [set(upstreams if other in chosen else other.listener.upstreams) for other in config.routes]
    if [set(listener.upstreams) for listener in read_proxy_config(apply_edits(text, edits), place)] != expected:
        raise InputError(f"{place}: the upstreams of port {port} are shared with, or split among, other listeners")
    return edits
