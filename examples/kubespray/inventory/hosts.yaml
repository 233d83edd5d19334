---
# The same hosts as inventory.ini. Use either.
all:
  children:
    kube_control_plane:
      hosts:
        cp1: {ansible_host: 192.0.2.11, ip: 192.0.2.11}
        cp2: {ansible_host: 192.0.2.12, ip: 192.0.2.12}
        cp3: {ansible_host: 192.0.2.13, ip: 192.0.2.13}
    kube_node:
      hosts:
        w1: {ansible_host: 192.0.2.21, ip: 192.0.2.21}
        w2: {ansible_host: 192.0.2.22, ip: 192.0.2.22}
    etcd:
      hosts:
        etcd1: {ansible_host: 192.0.2.31, ip: 192.0.2.31}
        etcd2: {ansible_host: 192.0.2.32, ip: 192.0.2.32}
        etcd3: {ansible_host: 192.0.2.33, ip: 192.0.2.33}
    bastion:
      hosts:
        bastion: {ansible_host: 203.0.113.10}
