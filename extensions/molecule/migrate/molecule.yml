---
# preflight, migrate and rollback, to an address that no certificate has yet and back.
scenario:
  test_sequence: [create, converge, idempotence, side_effect, verify, destroy]
