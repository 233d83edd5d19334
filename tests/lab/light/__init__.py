"""The light lab: real etcd and API servers on loopback, with no root and no containers."""

from .cluster import LightLab

__all__ = ["LightLab"]
