---
# The kinds of default that kubespray's role of this name has: some refer to others, to undefined variables, to facts
# or to filters that are not installed.
kube_apiserver_port: 6443
kube_apiserver_bind_address: "::"
kube_apiserver_ip: "{{ kube_service_addresses | ansible.utils.nthhost(1) }}"
kube_override_hostname: "{{ inventory_hostname }}"
kube_vip_enabled: false
kube_vip_address:
loadbalancer_apiserver_localhost: "{{ loadbalancer_apiserver is not defined }}"
loadbalancer_apiserver_type: nginx
apiserver_loadbalancer_domain_name: "{{ 'localhost' if loadbalancer_apiserver_localhost else loadbalancer_apiserver.address }}"
main_ip: "{{ ip | default(ansible_default_ipv4.address) }}"
