---
# Written by `PYTHONPATH=tests python -m role_docs` from tests/role_docs.
argument_specs:
  main:
    short_description: Move the cluster to a new endpoint
    description:
      - Moves a running cluster to C(apiwire_endpoint). It adds the name to the certificates, moves each client,
        and proves that each has moved. In check mode it lists the steps.
      - It takes the variables that are listed under the entry point C(validated). It checks each where it
        reads it, so a variable need not be defined on every host.
    author: The apiwire.k8s contributors
    version_added: 1.0.0
  validated:
    short_description: Move the cluster to a new endpoint, after checking the variables
    description:
      - The same job, once Ansible has evaluated and checked these variables on every host.
    author: The apiwire.k8s contributors
    version_added: 1.0.0
    options:
      apiwire_endpoint:
        description: The shared endpoint, C(host[:port]). Defaults to the installer's variables, else to the
          cluster's own record.
        type: str
      apiwire_external_endpoints:
        description: Addresses that only people outside use. Certificates carry them, and nodes never dial
          them.
        type: list
        elements: str
      apiwire_extra_sans:
        description: More names for the API server's certificate.
        type: list
        elements: str
      apiwire_retire_sans:
        description: Names to drop from the API server's certificate.
        type: list
        elements: str
      apiwire_installer:
        description: Whose conventions apply, C(kubespray), C(kubeadm), C(kops) or C(pharos). Detected by default.
        type: str
      apiwire_installer_version:
        description: The release of kubespray or kops, in quotes. Defaults to the newest.
        type: raw
      apiwire_kubeconfig:
        description: The operator's kubeconfig, on the controller. With no inventory, the run uses the API
          alone.
        type: str
      apiwire_context:
        description: The context of that kubeconfig. Defaults to the current one.
        type: str
      apiwire_extra_locations:
        description: More objects that hold the address, each with a JMESPath expression. See "Add-ons" in
          C(docs/rules.md).
        type: raw
      apiwire_ignore:
        description: Findings to accept, as C(rule), C(rule:subject) or C(rule:host). They stay in the report.
        type: list
        elements: str
      apiwire_accept_unchecked:
        description: A list of the nodes that may be missing and the rules that may be C(unknown), or C(all).
        type: raw
      apiwire_report_dir:
        description: Where the reports go, on the controller.
        type: str
        default: apiwire-report
      apiwire_timeout:
        description: Seconds that a connection may take.
        type: int
        default: 5
      apiwire_also_repair:
        description: Rules whose repair is opt-in, which are warnings and objects that someone else owns.
        type: list
        elements: str
      apiwire_batch_size:
        description: How many workers change at once after the canary.
        type: int
        default: 10
      apiwire_canary_pause:
        description: Seconds to wait after each canary.
        type: int
        default: 0
      apiwire_step_timeout:
        description: Seconds that a process may take to load a change.
        type: int
        default: 180
      apiwire_break_lock:
        description: The id of a dead run whose lock is to be cleared now.
        type: str
      apiwire_force:
        description: Go on even where that would break a client that works, or make a single point of failure.
        type: bool
        default: false
      apiwire_api_port:
        description: The API server's port, where no installer's variable gives it. Defaults to 6443.
        type: int
      apiwire_service_subnet:
        description: The Services' address ranges, where no installer's variable gives them.
        type: list
        elements: str
      apiwire_dns_domain:
        description: The cluster's DNS domain, where no installer's variable gives it.
        type: str
      apiwire_kubeadm_config:
        description: A kubeadm configuration that describes the cluster, as text or as documents.
        type: raw
      apiwire_kops_manifest:
        description: The cluster's kops manifest.
        type: raw
      apiwire_pharos_config:
        description: The cluster's Pharos C(cluster.yml).
        type: raw
      apiwire_kubernetes_dir:
        description: For each host, the directory of its kubeconfigs. Defaults to the running kubelet's, else
          C(/etc/kubernetes).
        type: str
      apiwire_kubeadm_files:
        description: For each host, more kubeadm configuration files to keep right.
        type: list
        elements: str
      apiwire_state_dir:
        description: For each host, the directory of the journal and the lock. Defaults to C(/var/lib/apiwire).
        type: str
      apiwire_ssh_timeout:
        description: For each host, the most seconds to wait for SSH to answer. 0 leaves Ansible's own settings
          as they are.
        type: int
        default: 30
      apiwire_root:
        description: For each host, a directory that stands for its root, as in a test.
        type: str
      apiwire_not_running:
        description: For each host, which of C(kubelet), C(kube-proxy), C(controller-manager) and C(scheduler)
          it does not run.
        type: list
        elements: str
