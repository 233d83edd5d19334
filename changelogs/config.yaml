---
title: apiwire.k8s
changes_file: changelog.yaml
changes_format: combined
changelog_filename_template: ../CHANGELOG.md
changelog_nice_yaml: true
output_formats: [md]
notesdir: fragments
keep_fragments: false
use_fqcn: true
prelude_section_name: release_summary
prelude_section_title: Release Summary
trivial_section_name: trivial
sections:
  - [breaking_changes, Breaking Changes]
  - [major_changes, Major Changes]
  - [minor_changes, Minor Changes]
  - [deprecated_features, Deprecated Features]
  - [removed_features, Removed Features]
  - [security_fixes, Security Fixes]
  - [bugfixes, Bugfixes]
  - [known_issues, Known Issues]
