bugfixes:
  - verify role - report a node that lacks its kubelet.conf, or a control-plane manifest or kubeconfig, as ``component-missing``. Such a node could pass.
