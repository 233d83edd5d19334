"""Runs a full lab by hand: `PYTHONPATH=tests python -m lab --help`."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from .full import FullLab
from .full.layout import NODE_ENV
from .system import LabError


def _parser() -> argparse.ArgumentParser:
    default = os.environ.get("APIWIRE_LAB_DIR") or Path(tempfile.gettempdir(), "apiwire-lab")
    parser = argparse.ArgumentParser(prog="python -m lab", description="A kubeadm cluster in Linux namespaces.")
    parser.add_argument("--dir", type=Path, default=default, help="the lab's directory (default: %(default)s)")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    up = verbs.add_parser("up", help="build a lab, and leave it running")
    up.add_argument("--cp", type=int, default=1, help="control-plane nodes")
    up.add_argument("--workers", type=int, default=1)
    up.add_argument("--spare", type=int, default=0, help="workers that are booted but not joined")
    up.add_argument("--version", help="of Kubernetes, such as 1.29")
    execute = verbs.add_parser("exec", help="run a command, or a shell, on controller, lb, cpN or wN")
    execute.add_argument("host")
    execute.add_argument("command", nargs=argparse.REMAINDER)
    # With no option prefix of its own, it leaves kubectl's options alone.
    kubectl = verbs.add_parser("kubectl", help="run kubectl as an administrator", prefix_chars="\0", add_help=False)
    kubectl.add_argument("command", nargs=argparse.REMAINDER)
    inventory = verbs.add_parser("inventory", help="print an Ansible inventory")
    inventory.add_argument("--user", choices=["root", FullLab.sudo_user], default="root")
    verbs.add_parser("reset", help="put the lab back as it was built")
    verbs.add_parser("down", help="stop the lab and delete it")
    return parser


def _execute(lab: FullLab, host: str, command: list[str]) -> None:
    environment = {**NODE_ENV, "TERM": os.environ.get("TERM", "dumb")}
    if host == "controller":
        environment = {**lab.ansible_environment(), "KUBECONFIG": str(lab.directory / "lab.conf")}
    os.execvpe("sh", lab.machines.prefix(host) + (command or ["bash"]), environment)


def main() -> None:
    args = _parser().parse_args()
    if args.verb == "up":
        lab = FullLab(args.cp, args.workers, args.spare, version=args.version, directory=args.dir, stay_on=True)
        print(f"Kubernetes {lab.layout.version} runs on {', '.join(lab.nodes)}, behind {lab.endpoint}")
        return
    lab = FullLab.attach(args.dir, stay_on=True)
    if args.verb == "exec":
        _execute(lab, args.host, args.command)
    elif args.verb == "kubectl":
        os.execvpe("sh", lab.kubectl_command() + args.command, lab.environment())
    elif args.verb == "inventory":
        print(json.dumps(lab.inventory(args.user), indent=2))
    elif args.verb == "reset":
        lab.reset()
    else:
        lab.down()


if __name__ == "__main__":
    try:
        main()
    except (LabError, PermissionError) as error:
        sys.exit(f"lab: {error}")
