---
# Written by `python tools/generate_docs.py` from plugins/plugin_utils/_base/variables.yml.
argument_specs:
  main:
    short_description: Check every path to and from the API server
    description:
      - Checks each copy of the API server's address from where its client stands, with the certificates and
        extensions behind it. It changes nothing, and fails on an error or on something that it could not check.
      - It takes the variables that are listed under the entry point C(validated). It checks each where it
        reads it, so a variable need not be defined on every host.
    author: The apiwire.k8s contributors
    version_added: 1.0.0
  validated:
    short_description: Check every path to and from the API server, after checking the variables
    description:
      - The same job, once Ansible has evaluated and checked these variables on every host.
    author: The apiwire.k8s contributors
    version_added: 1.0.0
    options:
      apiwire_endpoint:
        description: 'The shared endpoint, C(host[:port]). Default: the installer''s variables, else the cluster''s
          own record.'
        type: str
      apiwire_external_endpoints:
        description: Addresses for clients outside the cluster. Certificates carry them, and nodes never connect
          to them. The port defaults to the endpoint's.
        type: list
        elements: str
      apiwire_extra_sans:
        description: More SANs for the API server's certificate.
        type: list
        elements: str
      apiwire_retire_sans:
        description: SANs to drop from the API server's certificate.
        type: list
        elements: str
      apiwire_installer:
        description: 'Whose conventions apply, C(kubespray), C(kubeadm), C(kops) or C(pharos). Default: detected.'
        type: str
      apiwire_installer_version:
        description: 'The release of kubespray or kops, in quotes. Default: the newest.'
        type: raw
      apiwire_kubeadm_config:
        description: A kubeadm configuration that describes the cluster, as text or as documents.
        type: raw
      apiwire_kops_manifest:
        description: The output of C(kops get cluster NAME -o yaml).
        type: raw
      apiwire_pharos_config:
        description: The cluster's Pharos C(cluster.yml).
        type: raw
      apiwire_api_port:
        description: 'The API server''s port. Default: C(6443).'
        type: int
      apiwire_service_subnet:
        description: 'The Services'' address range, or two for dual stack. Default: C(10.96.0.0/12).'
        type: list
        elements: str
      apiwire_dns_domain:
        description: 'The cluster''s DNS domain. Default: C(cluster.local).'
        type: str
      apiwire_node_address:
        description: 'Per host. The node''s address, which its API server advertises. C(verify) and C(repair)
          read only this and C(ip), for a [change of address](address-change.md). Default: C(ip), else the
          address of the default route.'
        type: str
      apiwire_kubeconfig:
        description: 'The operator''s kubeconfig on the controller: a file, or several joined by C(:). With
          no inventory, the run uses the API alone. C(K8S_AUTH) stands for kubernetes.core''s variables, and
          C(in-cluster) for the service account of the controller''s pod. C(verify) and C(access) find those
          two by themselves; see C(docs/access.md). Default: for C(access), C(KUBECONFIG), else C(~/.kube/config).'
        type: str
      apiwire_context:
        description: 'The context of that kubeconfig. Default: its C(current-context).'
        type: str
      apiwire_extra_locations:
        description: More objects that hold the address, each with a JMESPath expression. See "Add-ons" in
          C(docs/rules.md).
        type: raw
      apiwire_ignore:
        description: Findings to accept, as C(rule), C(rule:subject) or C(rule:host). They stay in the report,
          and are not repaired.
        type: list
        elements: str
      apiwire_accept_unchecked:
        description: A list of the nodes that may be missing and the rules that may be C(unknown), or C(all).
        type: raw
      apiwire_fail_on_warnings:
        description: Fail the run on a warning too, unless C(apiwire_ignore) accepts it.
        type: bool
        default: false
        version_added: 1.1.0
      apiwire_expiry_warning_days:
        description: 'How many days before a certificate''s end it is a warning. It does not apply to a CA.
          Default: C(30), or a third of the certificate''s life if that is less.'
        type: int
        version_added: 1.1.0
      apiwire_timeout:
        description: Seconds that a connection may take.
        type: int
        default: 5
      apiwire_idle_seconds:
        description: Seconds to keep a connection idle, to find a load balancer that ends it. With 0 this is
          not examined.
        type: int
        default: 0
        version_added: 1.1.0
      apiwire_report_dir:
        description: Where the reports go, on the controller.
        type: str
        default: apiwire-report
      apiwire_snapshots:
        description: Saved C(snapshot.json) files to judge, in place of the live cluster.
        type: list
        elements: str
      apiwire_kubernetes_dir:
        description: 'Per host. The directory of the kubeconfigs and C(manifests/). Default: where the running
          kubelet''s kubeconfig is, else C(/etc/kubernetes).'
        type: str
      apiwire_kubeadm_files:
        description: Per host. More kubeadm configuration files to keep right.
        type: list
        elements: str
      apiwire_state_dir:
        description: 'Per host. The directory of the journal and the lock. Default: C(/var/lib/apiwire).'
        type: str
      apiwire_ssh_timeout:
        description: Per host. The most seconds to wait for SSH to answer, if Ansible's C(timeout) is longer.
          SSH makes one attempt, and drops a connection that is silent for three times this, unless C(ssh_args)
          sets C(ServerAliveInterval). 0 leaves SSH's options as they are.
        type: int
        default: 30
      apiwire_root:
        description: 'Per host. A directory that stands for the node''s root, as in a test. Default: C(/).'
        type: str
      apiwire_not_running:
        description: Per host. Which of C(kubelet), C(kube-proxy), C(controller-manager) and C(scheduler) the
          node does not run. They are reported as out of scope, and not restarted.
        type: list
        elements: str
