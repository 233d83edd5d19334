"""The errors that logic raises. Entry points turn them into task failures."""

from __future__ import annotations


class ApiwireError(Exception):
    """Something the operator can act on. The message names the place and the cause."""


class InputError(ApiwireError):
    """A variable, file or object that cannot be understood."""


class StepError(ApiwireError):
    """A change that was refused or could not be proved."""
