bugfixes:
  - repair role - on kubespray's default topology, point kube-proxy and the workers back at the node-local proxy, and not
    at the first control-plane node. Run ``verify`` on any such cluster that 1.0.0 has repaired.
  - verify role - accept kubespray's default name for a load balancer, with no ``apiwire_installer_version``.
  - migrate role - move to node-local proxies when the inventory has them already.
  - repair, migrate and rollback roles - print inventory lines only where they are needed, with the group to put them in.
    A move on kubespray adds the load balancer's address to the certificates, so that its next run keeps their keys.
  - all roles - a suggested command repeats ``--limit`` and the run's variables, quoted.
  - endpoint_plan filter and module - accept a ``controlPlaneEndpoint`` that ends in a colon, and give every control-plane
    node the first one's ``kube_override_hostname`` as a SAN.
