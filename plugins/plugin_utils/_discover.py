"""Find the files of a stage, so that adding one needs no entry in a list."""

from __future__ import annotations

import importlib
from functools import cache
from pathlib import Path
from types import ModuleType


@cache
def modules_of(package: str) -> list[ModuleType]:
    """The modules of a sibling package in order of name, less those that start with an underscore."""
    files = sorted(Path(__file__).with_name(package).glob("[a-z]*.py"))
    return [importlib.import_module(f"{__name__.rpartition('.')[0]}.{package}.{file.stem}") for file in files]
