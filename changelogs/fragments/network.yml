minor_changes:
  - verify role - name an MTU black hole (``mtu-black-hole``), which was reported as a time-out or not at all.
  - verify role - report a virtual address that several nodes hold (``vip-duplicate``) or none does (``vip-not-held``).
  - verify role - ``single-point-of-failure`` also covers a load balancer that reaches only one API server, and a
    virtual address with no standby.
  - verify role - with ``apiwire_idle_seconds``, find a load balancer that ends idle connections
    (``endpoint-idle-timeout``).
  - repair role - with ``apiwire_also_repair=local-proxy-unused``, retire a node-local proxy that nothing uses any more.
