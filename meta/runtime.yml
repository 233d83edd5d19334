---
requires_ansible: ">=2.17.0"
action_groups:
  # The modules that take the operator's `kubeconfig` and `context`.
  api:
    - cluster_wiring_info
    - configmap_server
