"""Variables as INI inventories, `-e` and Vault deliver them: often text, whatever was meant."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml
from ansible.module_utils.common.validation import check_type_bool

from ...module_utils._errors import InputError

_JINJA = re.compile(r"\{[{%]")
_MAX_DEPTH = 32
_MAX_ITEMS = 100_000


class VariableError(InputError):
    """A variable that cannot be read."""

    def __init__(self, variable: str, complaint: str) -> None:
        super().__init__(f"{variable} {complaint}")
        self.variable = variable


def _unresolved(name: str) -> VariableError:
    # The text is not quoted, because a template may stand beside a secret.
    return VariableError(
        name,
        "could not be evaluated: it refers to something undefined here, or needs a Vault password. "
        "Facts that were not gathered, role defaults and play variables are not part of a host's variables.",
    )


def _copy(value: Any, name: str, depth: int, budget: list[int], verbatim: bool) -> Any:
    budget[0] -= 1
    if depth > _MAX_DEPTH or budget[0] < 0:
        raise VariableError(name, f"has more than {_MAX_DEPTH} levels or {_MAX_ITEMS} items")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return {str(key): _copy(value[key], name, depth + 1, budget, verbatim) for key in value}
    # A Vault value is a sequence of characters that is not a str.
    if isinstance(value, Sequence | set) and not isinstance(value, bytes) and not hasattr(value, "casefold"):
        return [_copy(item, name, depth + 1, budget, verbatim) for item in value]
    text = value.decode() if isinstance(value, bytes) else str(value)
    if not verbatim and _JINJA.search(text):
        raise _unresolved(name)
    return text


def plain(value: Any, name: str, *, verbatim: bool = False) -> Any:
    """A copy made of JSON types, decrypted. Unless `verbatim`, a template left in it is an error."""
    try:
        return _copy(value, name, 0, [_MAX_ITEMS], verbatim)
    except VariableError:
        raise
    except Exception as error:  # Ansible evaluates lazily, and what it raises differs by release.
        raise _unresolved(name) from error


def lookup(variables: Mapping[str, Any], name: str, default: Any = None, *, verbatim: bool = False) -> Any:
    """One variable of a lazy mapping, as `plain` gives it."""
    if name not in variables:
        return default
    try:
        value = variables[name]
    except Exception as error:  # As in `plain`.
        raise _unresolved(name) from error
    return plain(value, name, verbatim=verbatim)


def as_text(value: Any, name: str) -> str:
    """Text without surrounding space. None is empty."""
    value = plain(value, name)
    if isinstance(value, bool | list | dict):
        raise VariableError(name, f"must be text, not a {type(value).__name__}")
    return "" if value is None else str(value).strip()


def as_bool(value: Any, name: str) -> bool:
    value = plain(value, name)
    try:
        return bool(check_type_bool(str(value)))
    except TypeError:
        raise VariableError(name, f"must be true or false, not {value!r}") from None


def as_int(value: Any, name: str, minimum: int = 0) -> int:
    value = plain(value, name)
    text = str(value).strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text) or int(text) < minimum:
        raise VariableError(name, f"must be a whole number of at least {minimum}, not {value!r}")
    return int(text)


def as_list(value: Any, name: str) -> list[str]:
    """The non-empty items of a list, one string, a comma-separated string or a list written in a string."""
    value = plain(value, name)
    if isinstance(value, str):
        value = _split(value.strip(), name)
    items = value if isinstance(value, list) else [value]
    texts = []
    for item in items:
        if isinstance(item, bool | dict):
            raise VariableError(name, f"must be a list of text, but holds a {type(item).__name__}")
        texts += as_list(item, name) if isinstance(item, list) else [as_text(item, name)]
    return [text for text in texts if text]


def _split(text: str, name: str) -> list[Any]:
    # "[2001:db8::1]:443" opens with a bracket too, and is an address.
    if not text.startswith("[") or re.match(r"\[[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*\]", text):
        return text.split(",")
    try:
        # This loader keeps every item as text, so 1.30 and "no" stay what they are.
        items = yaml.load(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        items = None
    if not isinstance(items, list):
        raise VariableError(name, "starts like a list but is not one; quote each item and close the bracket")
    return plain(items, name)


def as_version(value: Any, name: str) -> tuple[int, int] | None:
    """The major and minor number of `v1.34.3` and the like. None if the value is empty."""
    text = as_text(value, name)
    if not text:
        return None
    version = re.fullmatch(r"(?:v|release-|stable-)?([0-9]{1,4})\.([0-9]{1,4})(?:[.+-].*)?", text)
    if not version:
        raise VariableError(name, f"must be a version such as 1.34 or v2.28.1, not {text!r}")
    if isinstance(value, float) and len(version[2]) == 1:
        raise VariableError(name, f"is the number {text}, which may have been {text}0; put it in quotes")
    return int(version[1]), int(version[2])


class Lazy(Mapping[str, Any]):
    """A mapping with the keys of another, whose values are worked out only when they are read."""

    def __init__(self, raw: Mapping[str, Any], read: Callable[[str], Any]) -> None:
        self._raw, self._read = raw, read

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._raw

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)


class Evaluated(Lazy):
    """Variables whose templates are evaluated only when they are read."""

    def __init__(self, raw: Mapping[str, Any], evaluate: Callable[[Any], Any]) -> None:
        # These two are lazy already, and evaluating them would read every host.
        super().__init__(raw, lambda name: raw[name] if name in ("hostvars", "groups") else evaluate(raw[name]))
