---
# What the lab changes in kubespray's sample inventory. None of it bears on the API server's address.

# There is no registry: containerd's store already holds the images, and none may be collected.
download_container: false
kubelet_image_gc_high_threshold: 100
eviction_hard: {nodefs.available: 0%, imagefs.available: 0%}
eviction_hard_control_plane: "{{ eviction_hard }}"
enable_dns_autoscaler: false
enable_nodelocaldns: false
kube_network_plugin: cni  # the bridge plugin, whose configuration is on each node's disk

# The kernel is the machine's. It may lack IPVS, and its swap and conntrack table must stay as they are.
kube_proxy_mode: iptables
kube_proxy_conntrack_max_per_core: 0
kube_proxy_conntrack_min: 0
kubelet_fail_swap_on: false
kubelet_swap_behavior: NoSwap
kubelet_fail_cgroup_v1: false
containerd_disable_apparmor: true

# The machine may withhold CAP_SYS_RESOURCE. The template for containerd 1 has no variable for the second line.
containerd_max_container_log_line_size: "16384\n    restrict_oom_score_adj = true"
containerd_base_runtime_spec_rlimit_nofile: 16384
kube_proxy_oom_score_adj: 0

# The same template reads `engine` and `root`, which the default lacks.
containerd_runc_runtime:
  name: runc
  type: io.containerd.runc.v2
  engine: ""
  root: ""
  base_runtime_spec: cri-base.json
  options: {SystemdCgroup: "true", BinaryName: /usr/local/bin/runc}

# Debian's etcd is a few patch releases older than kubeadm asks for.
kubeadm_ignore_preflight_errors: [ExternalEtcdVersion]

# So that a busy machine does not cost a leader its lease.
kube_controller_manager_leader_elect_lease_duration: 40s
kube_controller_manager_leader_elect_renew_deadline: 30s
kube_scheduler_leader_elect_lease_duration: 40s
kube_scheduler_leader_elect_renew_deadline: 30s
