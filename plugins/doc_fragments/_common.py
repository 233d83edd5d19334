"""Documentation that the modules share. Private to this collection."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  timeout:
    description: Seconds to wait for each connection.
    type: int
    default: 5
attributes:
  action:
    description: Has an action plugin, so that parsing and judging happen on the controller.
    support: full
requirements:
  - Python 3.8 or later on the host, with no other package
  - PyYAML, cryptography and jmespath on the controller
"""

    READS = r"""
options: {}
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: It changes nothing, so it gives the same result.
  diff_mode:
    description: Shows what changes.
    support: N/A
    details: It changes nothing.
"""

    WRITES = r"""
options:
  force:
    description: Write the address without checking it, as before a load balancer or its DNS name exists.
    type: bool
    default: false
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: The address is checked in check mode too.
  diff_mode:
    description: Shows what changes.
    support: full
    details: The difference is the old address and the new one, and never a key or a token.
notes:
  - Each change is a run of its own in the journal, which the role C(apiwire.k8s.rollback) can undo. The module refuses
    to write while another run holds the lock.
  - The journal is in C(/var/lib/apiwire) on the host. The variable C(apiwire_state_dir) names another place,
    which a user without C(become) needs.
"""

    OPERATOR = r"""
options:
  kubeconfig:
    description:
      - A kubeconfig on the controller. With this or O(context), the controller reaches the API as C(kubectl) would, and
        the task's host is not contacted.
      - V(K8S_AUTH) stands for the variables that kubernetes.core reads, and V(in-cluster) for the service account of
        the controller's pod.
      - With neither option, the task's host must be a control-plane node. It uses its C(admin.conf) and its own API
        server, which works when the load balancer is dead.
    type: str
  context:
    description: The context to use. Without O(kubeconfig), it is looked for in E(KUBECONFIG) or C(~/.kube/config).
    type: str
attributes:
  action_group:
    description: Takes its defaults from C(group/apiwire.k8s.api) in C(module_defaults).
    support: full
    membership:
      - apiwire.k8s.api
"""
