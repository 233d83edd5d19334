bugfixes:
  - verify and repair roles - judge and repair the file of the node-local proxy that listens, and not the one that
    kubespray left behind at a switch between nginx and haproxy.
  - verify and migrate roles - an unreadable file that no program uses, such as a v1beta2 kubeadm configuration or a
    README among the manifests, is a warning, and no longer stops a move.
  - verify, repair and migrate roles - judge an add-on by its ``hostNetwork``, ``dnsPolicy`` and ``hostAliases``, and never
    give loopback or a name from ``/etc/hosts`` to pods that could not use it.
  - verify role - slow API servers are one finding, ``api-server-slow``, and a failover is ``endpoint-intermittent``.
    Neither is taken for a bad backend or a hairpin.
  - verify role - trace a wrong ``--advertise-address`` to kubeadm's ``extraArgs``, as ``advertise-address``, and do not
    advise to reset the node.
  - verify role - on kops and Pharos, advise the installer's own run only for what it owns.
  - verify role - accept kube-vip's dual-stack ``address``, and judge the name ``kubernetes`` that it dials.
  - repair and migrate roles - restart calico-kube-controllers only if it reads ``kubernetes-services-endpoint``.
  - all roles - refuse a mistyped rule in ``apiwire_ignore``, with which a repair changed what was meant to be left alone.
