---
minor_changes:
  - repair, migrate and rollback roles - a restart is proved when one process has lasted and does its work, and a batch
    ends when the pods that were ready are ready again. Each batch of kubelets takes about 10 s longer.
  - repair, migrate and rollback roles - refuse, unless ``apiwire_force`` is true, to give running clients a single point
    of failure that they did not have.
bugfixes:
  - repair, migrate and rollback roles - a kubelet that connects and then exits fails the canary, and one that is known
    not to start again is not restarted.
  - repair, migrate and rollback roles - check a new address through the client's own proxy and its unit's
    ``IPAddressDeny``.
  - repair, migrate and rollback roles - restart kube-proxy inside its pod when no new pod would be admitted.
  - repair, migrate and rollback roles - stop when a node's task gives no reply.
  - repair, migrate and rollback roles - hold the control plane's lock for the whole run.
  - repair, migrate and rollback roles - report the changes and the rollback command after any error.
  - repair, migrate and rollback roles - allow for the kubelet's back-off, and for the ``aws_ssm`` connection's time-out.
  - repair role - make both of two fixes to one ``nginx.conf``.
  - repair and migrate roles - resume a run only for the work that it left unfinished.
  - rollback role - never undo a write that the run did not make.
  - rollback role - name a damaged journal and the way on, and never pick another run in its place.
