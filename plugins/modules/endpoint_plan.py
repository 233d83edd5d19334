"""Documentation only. The action plugin of the same name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: endpoint_plan
short_description: Compute every API server address of a cluster from its inventory
version_added: 1.0.0
author: The apiwire.k8s contributors
description:
  - Works out which server each client on each node should use, and the SANs that each API server's certificate needs.
  - Reads the C(apiwire_) variables, a kubespray inventory, a kubeadm configuration, a kops cluster manifest or a
    Pharos cluster.yml. It contacts no host.
  - Inputs that cannot work are returned as problems. A malformed argument or C(apiwire_endpoint) is a failure.
  - The result is the same on every host, so use C(run_once).
options:
  installer:
    description:
      - Whose conventions apply, V(kubespray), V(kubeadm), V(kops) or V(pharos).
      - Defaults to C(apiwire_installer), else to the installer whose variables are set.
    type: str
  installer_version:
    description:
      - The release of kubespray or kops, such as V(2.28). Quote it.
      - Defaults to C(apiwire_installer_version), else to the newest release.
    type: raw
  kubernetes_version:
    description:
      - The release of Kubernetes, such as V(1.34). Quote it. It decides a control-plane kubelet's server.
      - Defaults to the version in the installer's variables.
    type: raw
  overrides:
    description: Variables that apply to every host and win over its own. Pass play and role variables here.
    type: dict
attributes:
  action:
    description: Runs on the controller.
    support: full
  check_mode:
    description: Gives the same result in check mode.
    support: full
  diff_mode:
    description: Changes nothing, so there is no difference to show.
    support: N/A
    details: This module only computes.
seealso:
  - plugin: apiwire.k8s.endpoint_plan
    plugin_type: filter
"""

EXAMPLES = r"""
- name: Compute the plan
  apiwire.k8s.endpoint_plan:
    installer: kubespray
    kubernetes_version: "1.34"
  run_once: true
  register: wiring

- name: Show which server this node's kubelet should use
  ansible.builtin.debug:
    msg: "{{ wiring.plan | apiwire.k8s.client_server(inventory_hostname) }}"
"""

RETURN = r"""
plan:
  description: The plan. A value that cannot be known is V(null), and an entry in C(problems) says why.
  type: dict
  returned: success
  contains:
    format:
      description: The version of this structure.
      type: int
      sample: 1
    installer:
      description: The installer that was given or detected, if any.
      type: str
    control_plane_endpoint:
      description: kubeadm's C(controlPlaneEndpoint), always with its port.
      type: str
      sample: lb.example.test:8443
    endpoint_source:
      description: The variable that declares the endpoint. V(null) if it is the first control-plane node by default.
      type: str
    lb_port:
      description: The shared load balancer's port. V(null) without one.
      type: int
    local_proxy_port:
      description: The node-local proxy's port. V(null) without one.
      type: int
    kube_proxy_server:
      description: The server in the kube-proxy ConfigMap. V(null) if kube-proxy is not deployed or no value can work.
      type: str
    external_endpoints:
      description: Addresses that only external clients use, as C(host:port).
      type: list
      elements: str
    installer_endpoint:
      description: What the command-line tool of kops or Pharos connects to, as C(host:port). Otherwise V(null).
      type: str
    api_servers:
      description:
        - The backends of a load balancer, one for each control-plane node.
        - Each has the inventory's C(host), and the C(address) and C(port) at which other nodes reach its API server.
      type: list
      elements: dict
      version_added: 1.1.0
    cert_sans:
      description: kubeadm's C(apiServer.certSANs), which all control-plane nodes share.
      type: list
      elements: str
      version_added: 1.1.0
    hosts:
      description:
        - For each node, its C(role) (V(control_plane) or V(worker)), C(servers) and C(cert_sans).
        - C(servers) maps C(kubelet) to a URL, and on the control plane C(admin), C(controller_manager) and
          C(scheduler) too. With kops a control-plane node also has its own C(kube_proxy).
      type: dict
    problems:
      description:
        - Each has a C(rule), a C(severity), a C(message) and the C(variable) to change.
        - The severity is V(error) if the inputs cannot work, and V(warning) if they are fragile.
      type: list
      elements: dict
"""
