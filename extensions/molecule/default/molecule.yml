---
# repair, verify and access, on a cluster with two wrong copies of its endpoint.
scenario:
  test_sequence: [create, side_effect, converge, idempotence, verify, destroy]
