minor_changes:
  - verify role - try the ``kubernetes`` Service from a running pod's network namespace on each node, and name the
    firewall rule that stops it. A node with no such pod is listed as not examined.
  - verify role - add the rules ``service-account-key``, ``service-account-issuer`` and ``pod-credential-stale``, for
    tokens that an API server rejects and for a pod's stale CA.
  - repair role - with ``service-account-key`` in ``apiwire_also_repair``, have every API server accept every service
    account key that is in use.
bugfixes:
  - verify role - no longer list pods' path as ``ok`` on the word of a connection from the node.
