---
galaxy_info:
  description: Try a topology before a cluster is built on it or moved to it
  author: The apiwire.k8s contributors
  license: GPL-3.0-or-later
  min_ansible_version: "2.17"
allow_duplicates: true
