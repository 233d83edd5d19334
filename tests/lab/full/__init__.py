"""The full lab: a kubeadm cluster whose nodes are Linux namespaces, with no registry, Docker or systemd."""

from .cluster import FullLab
from .pool import Pool
from .requirements import why_unavailable

__all__ = ["FullLab", "Pool", "why_unavailable"]
