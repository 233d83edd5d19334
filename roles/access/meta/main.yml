---
galaxy_info:
  description: Check the operator's kubeconfig, and repair or export it
  author: The apiwire.k8s contributors
  license: GPL-3.0-or-later
  min_ansible_version: "2.17"
allow_duplicates: true
