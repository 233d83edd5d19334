"""A full lab that a developer's checkout of kubespray builds, with its own cluster.yml."""

from .lab import KubesprayLab

__all__ = ["KubesprayLab"]
