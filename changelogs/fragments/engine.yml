minor_changes:
  - >-
    all roles - a node that does not answer over SSH keeps its fork until the connection times out, as in any other
    task, and is not tried again in that run. Raise ``forks`` or lower ``apiwire_ssh_timeout`` if many nodes are down.
