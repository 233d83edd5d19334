minor_changes:
  - all roles - a host with no work in a round gets no task for it, and the cost of a host does not grow with the report.
  - all roles - Ansible searches for a node's Python once, and keeps it as a fact, as it does for other modules.
  - repair, migrate and rollback roles - ``apiwire_batch_size`` also takes a percentage of the workers.
  - migrate role - a worker needs fewer visits.
bugfixes:
  - all roles - after a move of a large cluster, every node sent the list of all the others at each later run.
