---
# Every variable of the collection, under its heading in docs/variables.md. settings.py reads them by this spec, and
# `python tools/generate_docs.py` writes that page and the roles' argument specs and READMEs from it.
#
# `options` is in the form of an argument spec, with these further keys:
#   roles         The roles that read it. By default, all.
#   default_text  What applies when it is not set, where that is no plain value.
#   minimum       The least that an int may be. By default, 0.
#   read_as       The reader in settings.py, where the type does not say enough.
#   per_host      It may differ from host to host.
#   holds_file    It is an installer's file, which can hold tokens and keys.

The endpoint:
  description: These apply on top of any installer's variables. [topologies.md](topologies.md) has examples.
  options:
    apiwire_endpoint:
      type: str
      default_text: The installer's variables, else the cluster's own record
      description: The shared endpoint, `host[:port]`.
    apiwire_external_endpoints:
      type: list
      elements: str
      description: >-
        Addresses for clients outside the cluster. Certificates carry them, and nodes never connect to them. The port
        defaults to the endpoint's.
    apiwire_extra_sans:
      type: list
      elements: str
      description: More SANs for the API server's certificate.
    apiwire_retire_sans:
      type: list
      elements: str
      roles: [verify, repair, migrate, access]
      description: SANs to drop from the API server's certificate.

The installer:
  description: kubespray's own variables are read from the inventory, and need none of these.
  options:
    apiwire_installer:
      type: str
      default_text: Detected
      description: Whose conventions apply, `kubespray`, `kubeadm`, `kops` or `pharos`.
    apiwire_installer_version:
      type: raw
      default_text: The newest
      description: The release of kubespray or kops, in quotes.
    apiwire_kubeadm_config:
      type: raw
      holds_file: true
      description: A kubeadm configuration that describes the cluster, as text or as documents.
    apiwire_kops_manifest:
      type: raw
      holds_file: true
      description: The output of `kops get cluster NAME -o yaml`.
    apiwire_pharos_config:
      type: raw
      holds_file: true
      description: The cluster's Pharos `cluster.yml`.

A kubeadm cluster:
  description: >-
    These describe a kubeadm cluster, and win over `apiwire_kubeadm_config`. The `endpoint_plan` filter and module read
    them too.
  options:
    apiwire_api_port:
      type: int
      default_text: "`6443`"
      description: The API server's port.
    apiwire_service_subnet:
      type: list
      elements: str
      default_text: "`10.96.0.0/12`"
      description: The Services' address range, or two for dual stack.
    apiwire_pod_subnet:
      type: list
      elements: str
      roles: [preflight]
      description: The pods' address range, or two for dual stack.
    apiwire_dns_domain:
      type: str
      default_text: "`cluster.local`"
      description: The cluster's DNS domain.
    apiwire_kube_proxy:
      type: bool
      default_text: "`true`"
      roles: [preflight]
      description: Whether kube-proxy is deployed.
    apiwire_role:
      type: str
      per_host: true
      default_text: From the host's groups
      roles: [preflight]
      description: The node's role, `control_plane` or `worker`.
    apiwire_node_address:
      type: str
      per_host: true
      default_text: "`ip`, else the address of the default route"
      roles: [preflight, verify, repair]
      description: >-
        The node's address, which its API server advertises. `verify` and `repair` read only this and `ip`,
        for a [change of address](address-change.md).
    apiwire_node_name:
      type: str
      per_host: true
      default_text: The host name
      roles: [preflight]
      description: The node's name.

The run:
  description: "[rules.md](rules.md) lists the rules, and [reports.md](reports.md) describes the reports and snapshots."
  options:
    apiwire_hosts:
      type: list
      elements: str
      default_text: The inventory's cluster nodes, else every host, else localhost
      roles: []
      description: The host patterns that the collection's playbooks run on.
    apiwire_kubeconfig:
      type: str
      default_text: For `access`, `KUBECONFIG`, else `~/.kube/config`
      description: >-
        The operator's kubeconfig on the controller: a file, or several joined by `:`. With no inventory, the run uses
        the API alone. `K8S_AUTH` stands for kubernetes.core's variables, and `in-cluster` for the service account of
        the controller's pod. `verify` and `access` find those two by themselves; see `docs/access.md`.
    apiwire_context:
      type: str
      default_text: Its `current-context`
      description: The context of that kubeconfig.
    apiwire_extra_locations:
      type: raw
      read_as: locations
      roles: [verify, repair, migrate, rollback]
      description: More objects that hold the address, each with a JMESPath expression. See "Add-ons" in `docs/rules.md`.
    apiwire_ignore:
      type: list
      elements: str
      description: >-
        Findings to accept, as `rule`, `rule:subject` or `rule:host`. They stay in the report, and are not repaired.
    apiwire_accept_unchecked:
      type: raw
      read_as: list_or_all
      description: A list of the nodes that may be missing and the rules that may be `unknown`, or `all`.
    apiwire_fail_on_warnings:
      version_added: 1.1.0
      type: bool
      default: false
      roles: [verify, repair, migrate, preflight, access]
      description: Fail the run on a warning too, unless `apiwire_ignore` accepts it.
    apiwire_expiry_warning_days:
      version_added: 1.1.0
      type: int
      default_text: "`30`, or a third of the certificate's life if that is less"
      roles: [verify, repair, migrate]
      description: How many days before a certificate's end it is a warning. It does not apply to a CA.
    apiwire_timeout:
      type: int
      default: 5
      minimum: 1
      description: Seconds that a connection may take.
    apiwire_idle_seconds:
      version_added: 1.1.0
      type: int
      default: 0
      roles: [verify]
      description: Seconds to keep a connection idle, to find a load balancer that ends it. With 0 this is not examined.
    apiwire_report_dir:
      type: str
      default: apiwire-report
      read_as: path
      description: Where the reports go, on the controller.
    apiwire_snapshots:
      type: list
      elements: str
      read_as: paths
      roles: [verify]
      description: Saved `snapshot.json` files to judge, in place of the live cluster.
    apiwire_result:
      type: dict
      roles: []
      description: Not an input. Each role sets it to its report.
    apiwire_summary:
      type: dict
      roles: []
      description: Not an input. Each role publishes its verdict and counts under this name, with `set_stats`.

Changes:
  description: "[repair.md](repair.md) describes the order of the steps, the lock and rollback."
  options:
    apiwire_also_repair:
      type: list
      elements: str
      roles: [repair, migrate]
      description: Rules whose repair is opt-in, which are warnings and objects that someone else owns.
    apiwire_batch_size:
      type: raw
      read_as: count_or_percentage
      default: 10
      roles: [repair, migrate, rollback]
      description: >-
        How many workers change at once after the canary: a number, or a percentage of the run's workers such as `25%`.
        Ansible's `forks` caps it.
    apiwire_canary_pause:
      type: int
      default: 0
      roles: [repair, migrate, rollback]
      description: Seconds to wait after each canary. Stop the run then with Ctrl-C if you dislike what you see.
    apiwire_step_timeout:
      type: int
      default: 180
      minimum: 1
      roles: [repair, migrate, rollback]
      description: Seconds that a process may take to load a change.
    apiwire_force:
      type: bool
      default: false
      roles: [repair, migrate, rollback]
      description: Go on even where that would break a client that works, or make a single point of failure.
    apiwire_break_lock:
      type: str
      roles: [repair, migrate, rollback]
      description: The id of a dead run whose lock is to be cleared now.
    apiwire_run_id:
      type: str
      default_text: The last run that changed something
      roles: [rollback]
      description: The run to undo.

Preflight:
  description: "[preflight.md](preflight.md) describes what is tried."
  options:
    apiwire_preflight_wait:
      type: int
      default: 30
      roles: [preflight]
      description: >-
        Seconds to wait for a load balancer to take a backend into service. Set it above the health check's interval
        times its threshold.
    apiwire_kube_vip:
      type: bool
      default_text: "`false`"
      roles: [preflight]
      description: >-
        Whether kube-vip will claim the endpoint during the install, so that it need not answer yet. kubespray's
        variables say so by themselves.

The operator's access:
  description: "[access.md](access.md) describes the checks and the export."
  options:
    apiwire_access_minutes:
      type: int
      default: 60
      roles: [access]
      description: How many minutes the credential must still last.
    apiwire_access_mend:
      type: bool
      default: false
      roles: [access]
      description: Repair the context's cluster entry if it is broken.
    apiwire_access_export:
      type: str
      read_as: path
      roles: [access]
      description: The file to write a working context to. One that exists is merged into.
    apiwire_access_address:
      type: str
      roles: [access]
      description: >-
        The `host[:port]` for a repaired or exported context. The port defaults to the declared endpoint's, else 6443.
    apiwire_access_proxy_url:
      type: str
      roles: [access]
      description: The `proxy-url` for a repaired or exported context, or `none`.
    apiwire_access_name:
      type: str
      default_text: The name of the source's context
      roles: [access]
      description: The name of the exported context, cluster and user.
    apiwire_access_from:
      type: str
      roles: [access]
      description: A control-plane node whose `admin.conf` is exported, in place of the operator's own context.

Each node:
  description: These say how a node is reached, and where its files are.
  options:
    apiwire_kubernetes_dir:
      type: str
      per_host: true
      default_text: Where the running kubelet's kubeconfig is, else `/etc/kubernetes`
      description: The directory of the kubeconfigs and `manifests/`.
    apiwire_kubeadm_files:
      type: list
      elements: str
      per_host: true
      description: More kubeadm configuration files to keep right.
    apiwire_state_dir:
      type: str
      per_host: true
      default_text: "`/var/lib/apiwire`"
      description: The directory of the journal and the lock.
    apiwire_ssh_timeout:
      type: int
      default: 30
      per_host: true
      description: >-
        The most seconds to wait for SSH to answer, if Ansible's `timeout` is longer. SSH makes one attempt, and drops a
        connection that is silent for three times this, unless `ssh_args` sets `ServerAliveInterval`. 0 leaves SSH's
        options as they are.
    apiwire_root:
      type: str
      per_host: true
      default_text: "`/`"
      description: A directory that stands for the node's root, as in a test.
    apiwire_not_running:
      type: list
      elements: str
      per_host: true
      description: >-
        Which of `kubelet`, `kube-proxy`, `controller-manager` and `scheduler` the node does not run. They are reported
        as out of scope, and not restarted.
