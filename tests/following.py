"""Follow a finding's steps as an operator does, by pasting each command into a shell."""

import shlex

from lab.system import run


def follow(lab, finding):
    """kubectl and kubeadm are the lab's own, and are aimed at it."""
    commands = [step["command"] for step in finding["steps"] if step["command"]]
    assert commands, finding
    kubectl = f'kubectl() {{ command {shlex.join(lab.kubectl_command())} "$@"; }}'
    own = shlex.join([str(lab.programs / "kubeadm"), f"--kubeconfig={lab.path('cp1', '/etc/kubernetes/admin.conf')}"])
    kubeadm = f'kubeadm() {{ {own} "$@"; }}'
    for command in commands:
        run("bash", "-eo", "pipefail", "-c", f"{kubectl}\n{kubeadm}\n{command}", env=lab.environment())
