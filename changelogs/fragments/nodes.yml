security_fixes:
  - >-
    all roles - a node sends only the values that some check reads. A password in a static pod's or an add-on's flags or
    variables could reach ``snapshot.json``, which now has mode 600. Check the snapshots that you have kept or shared.
  - all roles and modules - the request is no longer written to the node's system log.
bugfixes:
  - repair role - restart the static pods that mount a renewed file, as kube-vip does admin.conf, and see them come back.
  - repair role, apiserver_certificate module - renew for the cluster's ``certificateValidityPeriod``, not always for a year.
  - repair role - renew kubespray's client certificate for a host's etcd, or advise kubespray's own run if the key is elsewhere.
  - all roles - recognise RKE2, k3s and k0s with a data directory of their own, and a running k0s worker.
  - all roles - find kubespray's Python on Flatcar, and name ``ansible_python_interpreter`` where Python is missing or too old.
  - all roles - work on a node with OpenSSL security level 3, or whose Python lacks ``time.CLOCK_BOOTTIME``.
  - all roles - make no key that FIPS mode forbids on the controller, and print no warning for a CA whose serial number is 0.
  - all roles - read a list again if the API server answers 410 for one of its pages.
