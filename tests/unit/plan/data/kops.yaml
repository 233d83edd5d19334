apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  creationTimestamp: "2025-01-20T09:00:00Z"
  name: prod.example.test
spec:
  additionalSans:
    - tunnel.example.test
  api:
    dns: {}
  cloudProvider: aws
  fileAssets:
    - name: alert-template
      content: "{{ .Labels.instance }} is down"
  kubernetesVersion: 1.31.4
  networkCIDR: 172.20.0.0/16
  networking:
    calico: {}
  nonMasqueradeCIDR: 100.64.0.0/10
  topology:
    dns:
      type: Public
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: nodes
spec:
  role: Node
