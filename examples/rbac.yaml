# All that `apiwire.k8s.verify` reads when it has a kubeconfig and no inventory. It allows no change.
# Bind the roles to your own user or group in place of the ServiceAccount if you prefer. See docs/extensions.md.
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: apiwire-verify, namespace: kube-system}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: apiwire-verify}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - kubeadm-config
      - kube-proxy
      - cluster-info
      - kube-root-ca.crt
      - extension-apiserver-authentication
      # Of add-ons. Add any that apiwire_extra_locations names.
      - cilium-config
      - kubernetes-services-endpoint
      - kube-router-cfg
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  # The public keys of service account tokens.
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
  # Whether the API server can make a new connection to etcd.
  - apiGroups: [""]
    resources: [componentstatuses]
    resourceNames: [etcd-0]
    verbs: [get]
  # Add-ons that hold the API server's address.
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [list]
  - apiGroups: [crd.projectcalico.org]
    resources: [felixconfigurations]
    resourceNames: [default]
    verbs: [get]
  # Whether kubelets, the scheduler and the controller manager reach the API.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  # Kubelets that wait for a serving certificate.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: apiwire-verify}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apiwire-verify}
subjects: [{kind: ServiceAccount, name: apiwire-verify, namespace: kube-system}]
---
# To have the API server call each kubelet. It is bound to nobody, because this right also lets its holder run commands
# in any pod. Without it, the path to kubelets is reported as not examined. See docs/kubelets.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: apiwire-verify-kubelets}
rules:
  - apiGroups: [""]
    resources: [nodes/proxy]
    verbs: [get]
---
# To search for copies of the address in places that no table lists. Only the names of the objects that hold one are
# kept. Without this role the report lists the search as not examined.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: apiwire-verify-search}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: apiwire-verify-search}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apiwire-verify-search}
subjects: [{kind: ServiceAccount, name: apiwire-verify, namespace: kube-system}]
---
# Used only in the namespaces that serve a webhook or an aggregated API, and to list pods for the search and for an
# add-on whose ConfigMap was edited. Reading Secrets and forwarding ports are strong rights, so consider a RoleBinding
# in each of those namespaces in place of the binding below.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: apiwire-verify-backends}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To see each pod's certificate. The request is a GET, and newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # To compare a served certificate with the Secret that its pod mounts. Only tls.crt and ca.crt are kept.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # To tell which labels last and whether a restart is safe. Read only once a fault is found.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: apiwire-verify-backends}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apiwire-verify-backends}
subjects: [{kind: ServiceAccount, name: apiwire-verify, namespace: kube-system}]
