"""The commands on the manual's pages, so that tests run what operators read."""

import re
import shlex

from lab.collection import CHECKOUT


def commands(page):
    return re.findall(r"(?m)^ {4,}((?:ansible-playbook|kubeadm) .*)", (CHECKOUT / "docs" / page).read_text())


def play(lab, command, variables=None, **options):
    """Run an `ansible-playbook -i inventory` command with the lab's inventory."""
    program, flag, _, name, *arguments = shlex.split(command)
    assert (program, flag) == ("ansible-playbook", "-i"), command
    return lab.playbook(name, variables, args=arguments, **options)
