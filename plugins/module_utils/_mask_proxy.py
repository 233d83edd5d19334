"""Split nginx.conf and haproxy.cfg into statements, and mask all but their listeners and upstream servers."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from ._edits import apply_edits
from ._mask_rules import blank, keep_addresses, keep_path
from ._yaml_tree import CONTROL, check_characters, check_limits

SECTIONS = frozenset(
    {"global", "defaults", "frontend", "backend", "listen", "userlist", "resolvers", "peers", "ring", "mailers"}
    | {"log-forward", "program", "cache", "http-errors"}
)
_ROUTING = SECTIONS | {"upstream", "proxy_pass", "server", "bind", "default_backend", "use_backend", "mode"}
_BLOCKS = frozenset({"stream", "http", "events", "location"})
_OPTION = re.compile(
    r"udp|ssl|check(?:-ssl)?|verify|none|required|backup|down|disabled|if|unless|(?:fast|down)?inter|fall|rise|weight"
    r"|maxconn|maxqueue|slowstart|port|send-proxy(?:-v2)?|on-marked-down|shutdown-sessions|ca-file|crt|id|cookie"
    r"|(?:weight|max_fails|max_conns|fail_timeout)=\d{1,6}[a-z]{0,2}|\d{1,5}(?:ms|s|m)?"
)
_NGINX_TOKEN = re.compile(
    r"""#[^\r\n]*|"(?:[^"\\]+|\\.?)*"?|'(?:[^'\\]+|\\.?)*'?|[;{}]|(?:\$\{|[^\s;{\\\ufeff]|\\.?)+""", re.DOTALL
)
_HAPROXY_TOKEN = re.compile(r"""#[^\r\n]*|(?:[^\s#"'\\\ufeff]+|\\.?|"(?:[^"\\\n]+|\\.?)*"?|'[^'\n]*'?)+|\n""")
_HAPROXY_LINE = re.compile(r"(?m)^\ufeff?[ \t]*(?:global|defaults|frontend|backend|bind)(?=\s)[^;{\n]*$")
_NGINX_BLOCK = re.compile(r"(?<![^\s;}\ufeff])(?:stream|http|events)\s*[{#]")


class Word(NamedTuple):
    start: int
    end: int
    text: str


def is_nginx(text: str) -> bool:
    bare = re.sub(r"#[^\n]*", "", text)
    return not _HAPROXY_LINE.search(bare) and bool(_NGINX_BLOCK.search(bare) or re.search(r"(?m);[ \t\r]*$", bare))


def _tokens(text: str, nginx: bool) -> Iterator[Word]:
    for count, match in enumerate((_NGINX_TOKEN if nginx else _HAPROXY_TOKEN).finditer(text)):
        start, end = match.span()
        check_limits(start, 0, count)
        yield Word(start, end, text[start:end])


def statements(text: str, nginx: bool) -> Iterator[tuple[list[Word], Word]]:
    """Each statement's words and what closes it. The last is closed by the end of the text, an empty word."""
    words: list[Word] = []
    for token in _tokens(text, nginx):
        if token.text in ((";", "{", "}") if nginx else ("\n",)):
            yield words, token
            words = []
        elif token.text[0] != "#":
            words.append(token)
    yield words, Word(len(text), len(text), "")


def _address(word: str) -> str:
    match = re.fullmatch(r"""((["']?)(?:ipv[46]@|unix:)?)([^"']*)\2""", word)
    return match.group(1) + keep_addresses(match.group(3)) + match.group(2) if match else blank(word)


def _masked(words: list[Word], index: int, nginx: bool) -> str:
    directive, word, previous = words[0].text, words[index].text, words[index - 1].text
    if index == 0:
        return word if word in _ROUTING or word in _BLOCKS else blank(word)
    if directive not in _ROUTING or previous == "cookie":
        return blank(word)
    if index == 1 or (index == 2 and directive == "server" and not nginx):
        # Only an http block's proxy_pass has a scheme, and its path may be a secret.
        return blank(word) if "://" in word else _address(word)
    if previous in ("ca-file", "crt"):
        return keep_path(word) if word.startswith("/") or word.endswith((".pem", ".crt")) else blank(word)
    return word if _OPTION.fullmatch(word) else blank(word)


def mask_statements(text: str) -> str:
    # Both programs take a comment in any encoding.
    check_characters(text, CONTROL)
    nginx = is_nginx(text)
    edits = [
        (token.start + 1, token.end, blank(token.text[1:])) for token in _tokens(text, nginx) if token.text[0] == "#"
    ]
    for words, _ in statements(text, nginx):
        edits += [(word.start, word.end, _masked(words, index, nginx)) for index, word in enumerate(words)]
    return apply_edits(text, edits)
