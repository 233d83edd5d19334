---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release. It computes, verifies and repairs every
        copy of a Kubernetes API server's address, moves a cluster to a new endpoint,
        and rolls either back.
    fragments:
      - 1.0.0.yml
    modules:
      - description: Add names to an API server's certificate, or renew it, with no
          restart
        name: apiserver_certificate
        namespace: ''
      - description: Read the API server's address from the cluster's ConfigMaps
        name: cluster_wiring_info
        namespace: ''
      - description: Point kube\-proxy, cluster\-info or kubeadm\-config at another
          address
        name: configmap_server
        namespace: ''
      - description: Compute every API server address of a cluster from its inventory
        name: endpoint_plan
        namespace: ''
      - description: Check that an address leads from a host to the cluster's API
          server
        name: endpoint_probe
        namespace: ''
      - description: Point a kubeconfig on a host at another address
        name: kubeconfig_server
        namespace: ''
      - description: Read what each client on a node dials
        name: node_wiring_info
        namespace: ''
    objects:
      role:
        - description: Check the operator's kubeconfig, and mend or export it
          name: access
          namespace: null
        - description: Move the cluster to a new endpoint
          name: migrate
          namespace: null
        - description: Try a topology before a cluster is built on it or moved to
            it
          name: preflight
          namespace: null
        - description: Mend the paths to and from the API server
          name: repair
          namespace: null
        - description: Undo a repair or a move
          name: rollback
          namespace: null
        - description: Check every path to and from the API server
          name: verify
          namespace: null
    plugins:
      filter:
        - description: The names that an API server's certificate needs in a plan
          name: cert_sans
          namespace: null
        - description: The server that a node's client dials in a plan
          name: client_server
          namespace: null
        - description: The controlPlaneEndpoint of a plan
          name: control_plane_endpoint
          namespace: null
        - description: Compute every API server address of a cluster from its inventory
          name: endpoint_plan
          namespace: null
        - description: The server that kube\-proxy dials in a plan
          name: kube_proxy_server
          namespace: null
        - description: The load balancer's port in a plan
          name: lb_port
          namespace: null
        - description: An API server's URL from a host and a port
          name: server_url
          namespace: null
    release_date: '2026-12-25'
  1.1.0:
    changes:
      bugfixes:
        - all roles - a suggested command repeats ``--limit`` and the run's variables,
          quoted.
        - all roles - after a move of a large cluster, do not have every node send
          the list of all the others at each later run.
        - all roles - do not take a child of kube-proxy or the kubelet, in the instant
          before it executes its command, for a restart of its parent.
        - all roles - find kubespray's Python on Flatcar, and name ``ansible_python_interpreter``
          where Python is missing or too old.
        - all roles - make no key that FIPS mode forbids on the controller, and print
          no warning for a CA whose serial number is 0.
        - all roles - read a list again if the API server answers 410 for one of its
          pages.
        - all roles - recognise RKE2, k3s and k0s with a data directory of their own,
          and a running k0s worker.
        - all roles - refuse a mistyped rule in ``apiwire_ignore``, with which a repair
          changed what was meant to be left alone.
        - all roles - work on a node with OpenSSL security level 3, or whose Python
          lacks ``time.CLOCK_BOOTTIME``.
        - endpoint_plan filter and module - accept a ``controlPlaneEndpoint`` that
          ends in a colon, and give every control-plane node the first one's ``kube_override_hostname``
          as a SAN.
        - migrate role - do not say that the old endpoint can be closed while a ConfigMap
          or workload names it, or may take it from a Secret.
        - migrate role - move an address that an add-on takes from a ConfigMap by
          ``valueFrom`` or ``envFrom``.
        - migrate role - move to node-local proxies when the inventory has them already.
        - repair and migrate roles - restart calico-kube-controllers only if it reads
          ``kubernetes-services-endpoint``.
        - repair and migrate roles - resume a run only for the work that it left unfinished.
        - repair role - after the only control-plane node was moved by hand, point
          the clients at its new address. The dead one was taken for the endpoint,
          and asked for as a SAN.
        - repair role - make both of two fixes to one ``nginx.conf``.
        - repair role - on kubespray's default topology, point kube-proxy and the
          workers back at the node-local proxy, and not at the first control-plane
          node.
        - repair role - renew kubespray's client certificate for a host's etcd, or
          advise kubespray's own run if the key is elsewhere.
        - repair role - restart the static pods that mount a renewed file, as kube-vip
          does admin.conf, and see them come back.
        - repair role, apiserver_certificate module - renew for the cluster's ``certificateValidityPeriod``,
          not always for a year.
        - repair, migrate and rollback roles - a kubelet that connects and then exits
          fails the canary, and one that is known not to start again is not restarted.
        - repair, migrate and rollback roles - allow for the kubelet's back-off, and
          for the ``aws_ssm`` connection's time-out.
        - repair, migrate and rollback roles - check a new address through the client's
          own proxy and its unit's ``IPAddressDeny``.
        - repair, migrate and rollback roles - check mode ends with ``PLANNED`` and
          not ``PASSED``, prints its diff before the verdict, and gives no command
          to undo.
        - repair, migrate and rollback roles - hold the control plane's lock for the
          whole run.
        - repair, migrate and rollback roles - print inventory lines only where they
          are needed, with the group to put them in. A move on kubespray adds the
          load balancer's address to the certificates, so that its next run keeps
          their keys.
        - repair, migrate and rollback roles - report the changes and the rollback
          command after any error.
        - repair, migrate and rollback roles - restart kube-proxy inside its pod when
          no new pod would be admitted.
        - repair, migrate and rollback roles - stop when a node's task gives no reply.
        - rollback role - name a damaged journal and the way on, and never pick another
          run in its place.
        - rollback role - never undo a write that the run did not make.
        - verify and migrate roles - an unreadable file that no program uses, such
          as a v1beta2 kubeadm configuration or a README among the manifests, is a
          warning, and no longer stops a move.
        - verify and repair roles - judge and repair the file of the node-local proxy
          that listens, and not the one that kubespray left behind at a switch between
          nginx and haproxy.
        - verify role - accept kube-vip's dual-stack ``address``, and judge the name
          ``kubernetes`` that it dials.
        - verify role - accept kubespray's default name for a load balancer, with
          no ``apiwire_installer_version``.
        - verify role - do not list a webhook's path as ``ok`` when only a port-forward
          reached it.
        - verify role - match a webhook against ``NO_PROXY`` by its address from Kubernetes
          1.37.
        - verify role - no longer list pods' path as ``ok`` on the word of a connection
          from the node.
        - verify role - on kops and Pharos, advise the installer's own run only for
          what it owns.
        - verify role - report a changed address on a node whose kubelet has exited
          for want of it.
        - verify role - report a kubeconfig whose ``server`` has no scheme, which
          clients take for plain HTTP.
        - verify role - report a node that lacks its kubelet.conf, or a control-plane
          manifest or kubeconfig, as ``component-missing``. Such a node could pass.
        - verify role - report an API server's certificate that lacks the address
          of the ``kubernetes`` Service.
        - verify role - report an ExternalName Service under ``--enable-aggregator-routing``,
          and a caBundle whose issuer is not marked as a CA.
        - verify role - slow API servers are one finding, ``api-server-slow``, and
          a failover is ``endpoint-intermittent``. Neither is taken for a bad backend
          or a hairpin.
        - verify role - take two certificates with one subject and key for the same
          CA.
        - verify role - trace a wrong ``--advertise-address`` to kubeadm's ``extraArgs``,
          as ``advertise-address``, and do not advise to reset the node.
        - verify, repair and migrate roles - judge an add-on by its ``hostNetwork``,
          ``dnsPolicy`` and ``hostAliases``, and never give loopback or a name from
          ``/etc/hosts`` to pods that could not use it.
      minor_changes:
        - access role - warn where the ``kubernetes`` Python package would take another
          context, server or proxy than kubectl (``operator-python-client``). Execution
          environments now get that package.
        - all roles - Ansible searches for a node's Python once, and keeps it as a
          fact, as it does for other modules.
        - all roles - a host with no work in a round gets no task for it, and the
          cost of a host does not grow with the report.
        - all roles - a node that does not answer over SSH keeps its fork until the
          connection times out, as in any other task, and is not tried again in that
          run. Raise ``forks`` or lower ``apiwire_ssh_timeout`` if many nodes are
          down.
        - all roles - every report accounts for every kind of path as checked, partly
          checked, unknown or not examined, in ``coverage``. Each entry of ``paths``
          has a ``kind``.
        - all roles - messages use Kubernetes' own terms, such as SAN and CSR.
        - all roles - publish ``apiwire_summary`` with ``set_stats``, for AWX workflows.
        - all roles - the report is the last thing that a run prints before Ansible's
          recap, and each wave of a repair shows its number out of the total.
        - all roles - the terminal and the page show each cause once, with its fix
          as numbered steps and then the places that it affects. ``report.json`` keeps
          its findings, and gains ``causes`` and each finding's ``steps``.
        - all roles - write ``metrics.prom`` beside the reports, for node_exporter's
          textfile collector. Alert rules are in ``examples/monitoring``.
        - cert_sans filter - without a host, give the cluster-wide ``certSANs``.
        - endpoint_plan filter and module - return ``api_servers``, a load balancer's
          backends, and ``cert_sans``, the cluster-wide ``certSANs``. The new ``api_servers``
          filter gives the first.
        - manual - one page lists every variable, and one every finding.
        - migrate role - run fewer tasks on each worker.
        - repair role - renew the certificates of kubespray's etcd, add a SAN that
          a member lacks, and correct ``--etcd-servers`` on an API server that is
          down.
        - repair role - renew the cluster's, the front proxy's and etcd's CA with
          their own keys, on request with ``apiwire_also_repair=ca-expiring`` or ``ca-expired``.
          An intermediate or external CA gets a CSR and steps.
        - repair role - replace every expired copy of a CA that has been issued again,
          in one run.
        - repair role - with ``apiwire_also_repair=local-proxy-unused``, retire a
          node-local proxy that nothing uses any more.
        - repair role - with ``apiwire_also_repair=node-address-changed``, move nodes
          to their new IPv4 addresses in place, be it one node, a worker, or the whole
          control plane with no quorum. ``apiwire_node_address`` or ``ip`` chooses
          the address, and plans a change while the node has both.
        - repair role - with ``etcd-member-dead`` or ``etcd-peer-url`` in ``apiwire_also_repair``,
          save a snapshot of etcd and remove a dead member or correct a peer URL.
        - repair role - with ``service-account-key`` in ``apiwire_also_repair``, have
          every API server accept every service account key that is in use.
        - repair, migrate and rollback roles - ``apiwire_batch_size`` also takes a
          percentage of the workers.
        - repair, migrate and rollback roles - a restart is proved when one process
          has lasted and does its work, and a batch ends when the pods that were ready
          are ready again. Each batch of kubelets takes about 10 s longer.
        - repair, migrate and rollback roles - refuse, unless ``apiwire_force`` is
          true, to give running clients a single point of failure that they did not
          have.
        - roles and modules - a kubeconfig may be ``K8S_AUTH``, for kubernetes.core's
          variables and AWX's credential, or ``in-cluster``, for the service account
          of the controller's pod. ``verify`` and ``access`` find these by themselves.
        - verify role - ``node-address-changed`` and ``advertise-address`` give numbered
          steps for the cluster at hand, and what fails at a lost address is shown
          under that cause.
        - verify role - ``single-point-of-failure`` also covers a load balancer that
          reaches only one API server, and a virtual address with no standby.
        - verify role - add ``apiwire_fail_on_warnings`` and ``apiwire_expiry_warning_days``.
        - verify role - add the rules ``service-account-key``, ``service-account-issuer``
          and ``pod-credential-stale``, for tokens that an API server rejects and
          for a pod's stale CA.
        - verify role - check that a kubelet's name, its client certificate and its
          Node agree (``kubelet-identity``).
        - verify role - give steps for a certificate that ``repair`` cannot issue
          again.
        - verify role - give the commands that correct a webhook's port, a Service's
          ``targetPort``, a front-proxy certificate and a network add-on that depends
          on itself, and group these checks' findings by cause.
        - verify role - have every API server call every kubelet, and name the cause
          where ``kubectl logs`` would fail (``kubelet-unreachable``, ``kubelet-address``,
          ``kubelet-certificate``, ``kubelet-unauthorized``).
        - verify role - name an MTU black hole (``mtu-black-hole``), which was reported
          as a time-out or not at all.
        - verify role - report a virtual address that several nodes hold (``vip-duplicate``)
          or none does (``vip-not-held``).
        - verify role - report processes and pods that hold an old certificate of
          a CA, and a ``kube-root-ca.crt`` that is behind or wrong, as ``ca-not-loaded``,
          ``workload-ca-stale`` and ``pod-ca-stale``. A restricted kubeconfig needs
          ``get`` on that ConfigMap in kube-system.
        - verify role - search all ConfigMaps and workloads for the cluster's present
          and former addresses, and report a stale one as ``unlisted-copy``. With
          the API alone this needs the new role in ``examples/rbac.yaml``.
        - verify role - try a new connection from each API server to etcd and from
          each member to its peers, and check the member list, the quorum and the
          members' certificates, whether etcd is stacked, a service or on hosts of
          its own.
        - verify role - try the ``kubernetes`` Service from a running pod's network
          namespace on each node, and name the firewall rule that stops it. A node
          with no such pod is listed as not examined.
        - verify role - warn of a CA's end a year ahead, in place of 30 days.
        - verify role - with ``apiwire_idle_seconds``, find a load balancer that ends
          idle connections (``endpoint-idle-timeout``).
        - verify, repair and migrate roles - treat the login user's ``~/.kube/config``
          on a node as root's is treated.
      release_summary: "This release checks the paths from pods to the API server,\
        \ and from the API server to kubelets and etcd. It moves\nnodes to new addresses,\
        \ renews CAs, and proves each restart before it goes on. Playbooks written\
        \ for 1.0.0 keep\nworking, and its journals, snapshots and reports open as\
        \ they are.\n\nWhen you upgrade:\n\n- Run ``verify`` by hand before it gates\
        \ a pipeline. A new rule can fail a cluster that passed.\n- If you use ``examples/rbac.yaml``,\
        \ apply it again. The new checks read more objects.\n- Run ``verify`` on any\
        \ kubespray cluster with node-local proxies that 1.0.0 has repaired. Its workers\
        \ may depend on\n  the first control-plane node.\n- Look for passwords in\
        \ the ``snapshot.json`` files that you have kept or shared. See the security\
        \ fixes.\n"
      security_fixes:
        - all roles - a node sends only the values that some check reads. A password
          in a static pod's or an add-on's flags or variables could reach ``snapshot.json``,
          which now has mode 600.
        - all roles and modules - the request is no longer written to the node's system
          log.
    fragments:
      - 1.1.0.yml
      - addresses.yml
      - ambient-credentials.yml
      - certificate-authorities.yml
      - copies.yml
      - engine.yml
      - etcd.yml
      - kubelets.yml
      - network.yml
      - nodes.yml
      - one-policy.yml
      - pods.yml
      - report.yml
      - rules.yml
      - safe-repairs.yml
      - scale.yml
      - templates.yml
      - unattended.yml
      - wording.yml
    plugins:
      filter:
        - description: The API servers' addresses in a plan
          name: api_servers
          namespace: null
    release_date: '2026-12-31'
