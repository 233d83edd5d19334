"""The full lab: a kubeadm cluster whose nodes are Linux namespaces that boot systemd, with no registry or Docker."""

from .cluster import FullLab
from .pool import Pool
from .requirements import why_unavailable

__all__ = ["FullLab", "Pool", "why_unavailable"]
