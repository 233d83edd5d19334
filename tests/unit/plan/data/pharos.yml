hosts:
  - address: 203.0.113.21
    private_address: 10.8.0.21
    role: worker
  - address: 203.0.113.11
    private_address: 10.8.0.11
    role: master
    user: admin
  - address: 203.0.113.12
    private_interface: tun0
    role: master
api:
  endpoint: k8s.example.test
network:
  provider: weave
  service_cidr: 172.31.0.0/16
