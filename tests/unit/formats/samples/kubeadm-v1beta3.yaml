apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
bootstrapTokens:
- token: abcdef.0123456789abcdef
certificateKey: e6a2eb8581237ab72a4f494f30285ec12a9694d750b9785706a83bfcbbbd2204
localAPIEndpoint:
  advertiseAddress: 192.0.2.11
  bindPort: 6443
nodeRegistration:
  name: cp1
  criSocket: unix:///run/containerd/containerd.sock
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: lb.example.test:8443
certificatesDir: /etc/kubernetes/pki
networking:
  dnsDomain: cluster.local
  podSubnet: 10.233.64.0/18,fd86::/56
  serviceSubnet: 10.233.0.0/18,fd85::1000/116
apiServer:
  certSANs:
  - lb.example.test
  - 192.0.2.11
  - old.example.test
  extraArgs:
    enable-aggregator-routing: "true"
    oidc-client-id: PLANTED-client
