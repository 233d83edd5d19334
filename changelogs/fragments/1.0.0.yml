---
release_summary: >-
  The first release. It computes, verifies and repairs every copy of a Kubernetes API server's address, moves a cluster
  to a new endpoint, and rolls either back.
