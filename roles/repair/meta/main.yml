---
galaxy_info:
  description: Repair the paths to and from the API server
  author: The apiwire.k8s contributors
  license: GPL-3.0-or-later
  min_ansible_version: "2.17"
allow_duplicates: true
