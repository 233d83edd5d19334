minor_changes:
  - >-
    all roles - the terminal and the page show each cause once, with its fix as numbered steps and then the places that
    it affects. ``report.json`` keeps its findings, and gains ``causes`` and each finding's ``steps``.
  - >-
    all roles - every report accounts for every kind of path as checked, partly checked, unknown or not examined, in
    ``coverage``. Each entry of ``paths`` has a ``kind``.
  - >-
    all roles - the report is the last thing that a run prints before Ansible's recap, and each wave of a repair shows
    its number out of the total.
bugfixes:
  - >-
    repair, migrate and rollback roles - check mode ends with ``PLANNED`` and not ``PASSED``, prints its diff before the
    verdict, and gives no command to undo.
