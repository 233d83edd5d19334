minor_changes:
  - repair role - renew the cluster's, the front proxy's and etcd's CA with their own keys, on request with
    ``apiwire_also_repair=ca-expiring`` or ``ca-expired``. An intermediate or external CA gets a CSR and steps.
  - repair role - replace every expired copy of a CA that has been issued again, in one run.
  - verify role - warn of a CA's end a year ahead, and no longer 30 days.
  - verify role - report processes and pods that hold an old certificate of a CA, and a ``kube-root-ca.crt`` that is behind
    or wrong, as ``ca-not-loaded``, ``workload-ca-stale`` and ``pod-ca-stale``. A restricted kubeconfig needs ``get`` on
    that ConfigMap in kube-system.
  - verify role - give steps for a certificate that ``repair`` cannot issue again.
bugfixes:
  - verify role - report an API server's certificate that lacks the address of the ``kubernetes`` Service.
  - verify role - take two certificates with one subject and key for the same CA.
