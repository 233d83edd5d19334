apiVersion: v1
kind: Pod
metadata:
  name: kube-vip
  namespace: kube-system
spec:
  containers:
  - name: sidecar
    image: example.test/sidecar:1
    args:
    - --port=1
  - name: kube-vip
    image: example.test/kube-vip:v0.8.0
    args:
    - manager
    - --secure-port
    - "8443"
    - --api-token
    - PLANTED-word
    env:
    - name: address
      value: 192.0.2.100
    - name: bgp_peers
      value: 192.0.2.1:65000:PLANTED-peer:false
    - name: bgp_peerpass
      value: PLANTED-pass
    - name: ALERT_URL
      value: https://chat.example.test/hooks/PLANTED0a1b2c3d4e5f6
    - name: vip_nodename
      valueFrom:
        fieldRef:
          fieldPath: spec.nodeName
    volumeMounts:
    - mountPath: /etc/kubernetes/admin.conf
      name: kubeconfig
  hostNetwork: true
  volumes:
  - name: kubeconfig
    hostPath:
      path: /etc/kubernetes/admin.conf
