security_fixes:
  - >-
    all roles - a node sends only the values that some check reads. A password in a static pod's or an add-on's flags or
    variables could reach ``snapshot.json``, which now has mode 600. Check the snapshots that you have kept or shared.
  - all roles and modules - the request is no longer written to the node's system log.
