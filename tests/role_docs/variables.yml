# Every variable of the roles. `PYTHONPATH=tests python -m role_docs` writes the argument specs and READMEs from this.
# `roles` names those that read it: by default, all. `type` is `str` unless given; Ansible converts text to any of them.
apiwire_endpoint:
  description: The shared endpoint, `host[:port]`. Defaults to the installer's variables, else to the cluster's own record.
apiwire_external_endpoints:
  type: list
  description: Addresses that only people outside use. Certificates carry them, and nodes never dial them.
apiwire_extra_sans:
  type: list
  description: More names for the API server's certificate.
apiwire_retire_sans:
  type: list
  description: Names to drop from the API server's certificate.
  roles: [verify, repair, migrate, access]
apiwire_installer:
  description: Whose conventions apply, `kubespray`, `kubeadm`, `kops` or `pharos`. Detected by default.
apiwire_installer_version:
  type: raw
  description: The release of kubespray or kops, in quotes. Defaults to the newest.
apiwire_kubeconfig:
  description: The operator's kubeconfig, on the controller. With no inventory, the run uses the API alone.
apiwire_context:
  description: The context of that kubeconfig. Defaults to the current one.
apiwire_extra_locations:
  type: raw
  description: More places in which add-ons keep the address, as docs/rules.md describes.
  roles: [verify, repair, migrate, rollback]
apiwire_ignore:
  type: list
  description: Findings to accept, as `rule`, `rule:subject` or `rule:host`. They stay in the report.
apiwire_accept_unchecked:
  type: raw
  description: A list of the nodes that may be missing and the rules that may be `unknown`, or `all`.
apiwire_report_dir:
  default: apiwire-report
  description: Where the reports go, on the controller.
apiwire_timeout:
  type: int
  default: 5
  description: Seconds that a connection may take.

apiwire_snapshots:
  type: list
  description: Saved `snapshot.json` files to judge, in place of the live cluster.
  roles: [verify]

apiwire_extra_locations:
  type: raw
  description: More objects that hold the address, each with a JMESPath expression. See "Add-ons" in `docs/rules.md`.
  roles: [verify, repair, migrate, rollback]

apiwire_also_repair:
  type: list
  description: Rules whose repair is opt-in, which are warnings and objects that someone else owns.
  roles: [repair, migrate]
apiwire_batch_size:
  type: int
  default: 10
  description: How many workers change at once after the canary.
  roles: &writers [repair, migrate, rollback]
apiwire_canary_pause:
  type: int
  default: 0
  description: Seconds to wait after each canary.
  roles: *writers
apiwire_step_timeout:
  type: int
  default: 180
  description: Seconds that a process may take to load a change.
  roles: *writers
apiwire_break_lock:
  description: The id of a dead run whose lock is to be cleared now.
  roles: *writers
apiwire_run_id:
  description: The run to undo. Defaults to the last one that changed something.
  roles: [rollback]
apiwire_force:
  type: bool
  default: false
  description: Go on even where that would break a client that works, or make a single point of failure.
  roles: *writers

apiwire_access_minutes:
  type: int
  default: 60
  description: How many minutes the credential must still last.
  roles: [access]
apiwire_access_mend:
  type: bool
  default: false
  description: Mend the context's cluster entry if it is broken.
  roles: [access]
apiwire_access_export:
  description: The file to write a working context to. One that exists is merged into.
  roles: [access]
apiwire_access_address:
  description: The `host[:port]` for a mended or exported context.
  roles: [access]
apiwire_access_proxy_url:
  description: The `proxy-url` for a mended or exported context, or `none`.
  roles: [access]
apiwire_access_name:
  description: The name of the exported context, cluster and user.
  roles: [access]
apiwire_access_from:
  description: A control-plane node whose `admin.conf` is exported, in place of the operator's own context.
  roles: [access]

apiwire_preflight_wait:
  type: int
  default: 30
  description: Seconds to wait for a load balancer to take a backend into service.
  roles: [preflight]
apiwire_kube_vip:
  type: bool
  description: Whether kube-vip will claim the endpoint during the install.
  roles: [preflight]
apiwire_role:
  description: For each host, `control_plane` or `worker`, where no group says so.
  roles: [preflight]
apiwire_node_address:
  description: For each host, the address that its API server advertises. Defaults to `ip`, else to the default route's.
  roles: [preflight]
apiwire_node_name:
  description: For each host, its node's name. Defaults to the host name.
  roles: [preflight]
apiwire_kube_proxy:
  type: bool
  description: Whether kube-proxy is deployed. By default it is.
  roles: [preflight]
apiwire_pod_subnet:
  type: list
  description: The pods' address ranges.
  roles: [preflight]

apiwire_api_port:
  type: int
  description: The API server's port, where no installer's variable gives it. Defaults to 6443.
apiwire_service_subnet:
  type: list
  description: The Services' address ranges, where no installer's variable gives them.
apiwire_dns_domain:
  description: The cluster's DNS domain, where no installer's variable gives it.
apiwire_kubeadm_config:
  type: raw
  description: A kubeadm configuration that describes the cluster, as text or as documents.
apiwire_kops_manifest:
  type: raw
  description: The cluster's kops manifest.
apiwire_pharos_config:
  type: raw
  description: The cluster's Pharos `cluster.yml`.

apiwire_kubernetes_dir:
  description: For each host, the directory of its kubeconfigs. Defaults to the running kubelet's, else `/etc/kubernetes`.
apiwire_kubeadm_files:
  type: list
  description: For each host, more kubeadm configuration files to keep right.
apiwire_state_dir:
  description: For each host, the directory of the journal and the lock. Defaults to `/var/lib/apiwire`.
apiwire_ssh_timeout:
  type: int
  default: 30
  description: For each host, the most seconds to wait for SSH to answer. 0 leaves Ansible's own settings as they are.
apiwire_root:
  description: For each host, a directory that stands for its root, as in a test.
apiwire_not_running:
  type: list
  description: For each host, which of `kubelet`, `kube-proxy`, `controller-manager` and `scheduler` it does not run.
