"""Real Kubernetes test beds; docs/lab.md is the manual."""
