"""What the molecule scenarios are told of a lab."""

import json

from .base import Lab


def scenario_inventory(lab: Lab, node_kubectl: object) -> str:
    inventory = lab.inventory()
    inventory["all"]["vars"].update(
        apiwire_endpoint=lab.endpoint,
        lab_other_endpoint=f"{lab.other_lb_host}:{lab.open_port()}",
        lab_dead_endpoint=f"{lab.lb_host}:1",
        lab_kubeconfig=str(lab.path("cp1", "/etc/kubernetes/admin.conf")),
        lab_kubectl=lab.kubectl_command()[len(lab.on_controller()) :],
        lab_node_kubectl=str(node_kubectl),
    )
    return json.dumps(inventory, indent=2)
