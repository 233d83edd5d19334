---
# An external load balancer. Without these three, kubespray runs nginx on each worker's loopback.
apiserver_loadbalancer_domain_name: lb.example.test
loadbalancer_apiserver:
  address: 192.0.2.2
  port: 8443
loadbalancer_apiserver_localhost: false

loadbalancer_apiserver_port: 6443
loadbalancer_apiserver_healthcheck_port: 8081
