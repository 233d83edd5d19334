minor_changes:
  - >-
    verify role - have every API server call every kubelet, and name the cause where ``kubectl logs`` would fail
    (``kubelet-unreachable``, ``kubelet-address``, ``kubelet-certificate``, ``kubelet-unauthorized``).
  - verify role - check that a kubelet's name, its client certificate and its Node agree (``kubelet-identity``).
