minor_changes:
  - endpoint_plan filter and module - return ``api_servers``, a load balancer's backends, and ``cert_sans``, the
    cluster-wide ``certSANs``. The new ``api_servers`` filter gives the first.
  - cert_sans filter - without a host, give the cluster-wide ``certSANs``.
