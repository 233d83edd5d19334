"""Run a kubeconfig's exec plugin, as client-go does when there is no terminal."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping
from typing import Any

from ...module_utils._errors import ApiwireError
from ...module_utils._parallel import describe
from .._formats._fields import Field
from .config import file_named_by, flag

_GROUP = "client.authentication.k8s.io"
_MAY_BE_SECRET = re.compile(
    r"-----BEGIN.*|[\w+/=.~-]{40,}|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?<=://)[^\s/]*(?=@)"
    r"|(?i:(?:token|secret|password|key)\w*\"?\s*[=:]\s*|bearer\s+)\S{8,}",
    re.DOTALL,
)


class CredentialError(ApiwireError):
    """The user's credential could not be had, or must not be used."""


class LeftToKubectl(CredentialError):
    """kubectl may well work with this credential, but only in a way that we do not follow."""


def command_of(plugin: Field) -> str:
    """A bare name is looked up in PATH; anything else is relative to the kubeconfig."""
    command = plugin["command"].required()
    return file_named_by(plugin["command"]) if os.sep in command else command


def run_plugin(plugin: Field, cluster: dict[str, Any], environment: Mapping[str, str], seconds: float) -> Field:
    """The `status` of the ExecCredential that the plugin prints."""
    command, version, mode = command_of(plugin), plugin["apiVersion"].raw(), plugin["interactiveMode"].raw()
    if version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        raise plugin["apiVersion"].refuse(f"must be {_GROUP}/v1 or {_GROUP}/v1beta1")
    if mode == "Always":
        raise LeftToKubectl(f"the exec plugin {command} needs a terminal (interactiveMode: Always), and has none")
    if mode not in ("Never", "IfAvailable") and (mode or version.endswith("/v1")):
        raise plugin["interactiveMode"].refuse("must be Never, IfAvailable or Always")
    spec = {"interactive": False, **({"cluster": cluster} if flag(plugin["provideClusterInfo"]) else {})}
    variables = {
        **environment,
        **{entry["name"].required(): entry["value"].raw() for entry in plugin["env"].each()},
        "KUBERNETES_EXEC_INFO": json.dumps({"kind": "ExecCredential", "apiVersion": version, "spec": spec}),
    }
    try:
        output = _run([command, *(argument.raw() for argument in plugin["args"].each())], variables, seconds)
    except (OSError, ValueError) as error:
        hint = " ".join(plugin["installHint"].raw().split())
        raise CredentialError(f"cannot run the exec plugin {command}: {describe(error)}. {hint}".strip()) from None
    try:
        reply = json.loads(output)
    except (ValueError, RecursionError):
        reply = None
    if not isinstance(reply, dict) or (reply.get("kind"), reply.get("apiVersion")) != ("ExecCredential", version):
        raise CredentialError(f"the exec plugin {command} did not print an ExecCredential of {version}")
    return Field(reply, f"the output of {command}")["status"]


def _run(argv: list[str], variables: Mapping[str, str], seconds: float) -> bytes:
    # In a session of its own, so that a time-out ends its children too, and it cannot wait on the terminal.
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, env=variables, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as process:
        try:
            output, complaint = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            said = _last_words(error.stderr or b"")
            raise CredentialError(f"the exec plugin {argv[0]} gave no answer within {seconds:g} s{said}") from None
    if process.returncode:
        raise CredentialError(f"the exec plugin {argv[0]} exited with {process.returncode}{_last_words(complaint)}")
    return output


def _last_words(complaint: bytes) -> str:
    """The end of its standard error, which often says to log in again, less anything shaped like a secret."""
    text = _MAY_BE_SECRET.sub("[hidden]", complaint[:65536].decode("utf-8", "replace"))
    words = "".join(filter(str.isprintable, " ".join(text.split())))[-300:]
    return f": {words}" if words else ""
