---
# What each role's README and argument spec say of it.
verify:
  text: >-
    Checks each copy of the API server's address from where its client stands, with the certificates and extensions
    behind it. It changes nothing, and fails on an error or on something that it could not check.
  page: rules.md
repair:
  text: >-
    Verifies, repairs what can be repaired safely, and verifies again. In check mode it lists the steps. On a healthy
    cluster it changes nothing.
  page: repair.md
migrate:
  text: >-
    Moves a running cluster to `apiwire_endpoint`. It adds the SAN to the certificates, moves each client, and proves
    that each has moved. In check mode it lists the steps.
  page: migrate.md
rollback:
  text: >-
    Undoes the last run that changed something, or the one in `apiwire_run_id`. It restores only what still holds the
    value that the run wrote.
  page: repair.md
preflight:
  text: >-
    Tries the endpoint, the nodes' addresses and the external addresses on the real network, before a cluster is built on
    them or moved to them.
  page: preflight.md
access:
  text: >-
    Finds the step at which the operator's kubeconfig fails. On request it repairs that kubeconfig, or exports one that
    works.
  page: access.md
