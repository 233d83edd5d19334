minor_changes:
  - verify role - search all ConfigMaps and workloads for the cluster's present and former addresses, and report a stale one
    as ``unlisted-copy``. With the API alone this needs the new role in ``examples/rbac.yaml``.
  - verify, repair and migrate roles - treat the login user's ``~/.kube/config`` on a node as root's is treated.
  - verify role - give the commands that correct a webhook's port, a Service's ``targetPort``, a front-proxy certificate and
    a network add-on that depends on itself, and group these checks' findings by cause.
bugfixes:
  - migrate role - move an address that an add-on takes from a ConfigMap by ``valueFrom`` or ``envFrom``.
  - migrate role - do not say that the old endpoint can be closed while a ConfigMap or workload names it, or may take it
    from a Secret.
  - verify role - report a kubeconfig whose ``server`` has no scheme, which clients take for plain HTTP.
  - verify role - report an ExternalName Service under ``--enable-aggregator-routing``, and a caBundle whose issuer is not
    marked as a CA.
  - verify role - match a webhook against ``NO_PROXY`` by its address from Kubernetes 1.37.
  - verify role - do not list a webhook's path as ``ok`` when only a port-forward reached it.
