"""The main job on the light lab: break, verify, and repair, which verifies again. tests/demo runs it."""

import re
import signal
import sys
import time

from . import faults
from .light import LightLab
from .system import LabError

_STORIES = {
    faults.kube_proxy_on_loopback: "kube-proxy's shared ConfigMap is given a control-plane node's loopback address",
    faults.endpoint_without_port: "controlPlaneEndpoint loses its port, so every copy names one that is not served",
    faults.kube_proxy_on_first_node: "kube-proxy is pointed at the first control-plane node, past the load balancer",
}
_QUIET = {"ANSIBLE_DISPLAY_OK_HOSTS": "false", "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false"}
_INCLUDES = re.compile(r"TASK \[.*\n(included: .*\n)+\n?")  # no setting hides these


def _say(text: str) -> None:
    print(f"\n\033[1m== {text}\033[0m" if sys.stdout.isatty() else f"\n== {text}")


def start_lab() -> LightLab:
    return LightLab(cp=2, workers=1)


def play(lab: LightLab, playbook: str, *, should_pass: bool) -> str:
    """What the run printed, less Ansible's noise."""
    kubespray = {
        "loadbalancer_apiserver": {"address": lab.lb_host, "port": lab.lb_port},
        "apiserver_loadbalancer_domain_name": lab.lb_host,
        "loadbalancer_apiserver_localhost": False,
        "kube_apiserver_port": lab.bind_port,
    }
    run = lab.playbook(playbook, kubespray, env=_QUIET)
    if (run.rc == 0) != should_pass or len(run.report["causes"]) != (0 if should_pass else 1):
        raise LabError(f"{playbook} should have {'passed' if should_pass else 'found one cause'}:\n{run.output}")
    shown = _INCLUDES.sub("", run.output.partition("PLAY RECAP")[0]).rstrip()
    return f"\n$ ansible-playbook -i inventory apiwire.k8s.{playbook}\n{shown}"


def main() -> None:
    started = time.monotonic()
    _say("Starting etcd and two API servers behind a load balancer (the first run downloads them)")
    with start_lab() as lab:
        print(f"Nodes: {', '.join(lab.nodes)}. Endpoint: {lab.endpoint}.")
        for number, (fault, story) in enumerate(_STORIES.items(), 1):
            _say(f"Fault {number} of {len(_STORIES)}: {story}")
            fault(lab)
            print(play(lab, "verify", should_pass=False))
            print(play(lab, "repair", should_pass=True))
    _say(f"Each fault was found and repaired in {time.monotonic() - started:.0f} s. The cluster is gone.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the lab is cleaned up
    try:
        main()
    except LabError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("demo: interrupted")
