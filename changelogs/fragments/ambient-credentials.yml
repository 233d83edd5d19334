minor_changes:
  - >-
    roles and modules - a kubeconfig may be ``K8S_AUTH``, for kubernetes.core's variables and AWX's credential, or
    ``in-cluster``, for the service account of the controller's pod. ``verify`` and ``access`` find these by themselves.
  - >-
    access role - warn where the ``kubernetes`` Python package would take another context, server or proxy than kubectl
    (``operator-python-client``). Execution environments now get that package.
