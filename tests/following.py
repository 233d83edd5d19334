"""Follow a finding's steps as an operator does, by pasting each command into a shell."""

import shlex

from lab.system import run


def follow(lab, finding):
    commands = [step["command"] for step in finding["steps"] if step["command"]]
    assert commands, finding
    kubectl = f'kubectl() {{ command {shlex.join(lab.kubectl_command())} "$@"; }}'
    for command in commands:
        run("bash", "-eo", "pipefail", "-c", f"{kubectl}\n{command}", env=lab.environment())
