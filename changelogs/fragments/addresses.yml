minor_changes:
  - >-
    repair role - with ``apiwire_also_repair=node-address-changed``, move nodes to their new IPv4 addresses in place, be
    it one node, a worker, or the whole control plane with no quorum. ``apiwire_node_address`` or ``ip`` chooses the
    address, and plans a change while the node has both.
  - >-
    verify role - ``node-address-changed`` and ``advertise-address`` give numbered steps for the cluster at hand, and
    what fails at a lost address is shown under that cause.
bugfixes:
  - >-
    verify role - report a node that lacks its kubelet.conf, or a control-plane manifest or kubeconfig, as
    ``component-missing``. Such a node could pass.
  - verify role - report a changed address on a node whose kubelet has exited for want of it.
  - >-
    repair role - after the only control-plane node was moved by hand, point the clients at its new address. The dead
    one was taken for the endpoint, and asked for as a SAN.
