---
kube_version: 1.34.3
kube_config_dir: /etc/kubernetes
kube_cert_dir: "{{ kube_config_dir }}/ssl"
kube_network_plugin: calico
kube_service_addresses: 10.233.0.0/18
kube_pods_subnet: 10.233.64.0/18
kube_apiserver_ip: "{{ kube_service_subnets.split(',') | first | ansible.utils.nthhost(1) }}"
kube_apiserver_port: 6443
kube_proxy_mode: iptables
cluster_name: cluster.local
dns_domain: "{{ cluster_name }}"
