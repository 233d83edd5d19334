---
namespace: apiwire
name: k8s
version: 1.1.0
readme: README.md
authors:
  - The apiwire.k8s contributors
description: Compute, verify and repair every path to and from a Kubernetes API server.
license:
  - GPL-3.0-or-later
tags:
  - kubernetes
  - kubeadm
  - kubespray
  - infrastructure
  - networking
# No dependencies: they break installs on machines that are offline.
dependencies: {}
repository: https://example.org/apiwire/k8s
# `collection build` does not read .gitignore.
build_ignore:
  - ".*"
  - "*/.*"
  - "*.tar.gz"
  - "*apiwire-report"
  - "venv*"
  - changelogs/fragments
  - extensions
  - pyproject.toml
  - tests
  - tools
