---
galaxy_info:
  description: Internal to the other roles of this collection. It can change in any release.
  author: The apiwire.k8s contributors
  license: GPL-3.0-or-later
  min_ansible_version: "2.17"
allow_duplicates: true
