bugfixes:
  - verify and repair roles - judge and repair the file of the node-local proxy that listens, and not the one that
    kubespray left behind at a switch between nginx and haproxy.
  - verify and migrate roles - an unreadable file that no program uses, such as a v1beta2 kubeadm configuration or a
    README among the manifests, is a warning, and no longer stops a move.
