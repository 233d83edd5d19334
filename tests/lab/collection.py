"""Presents a checkout, wherever it is, as the collection apiwire.k8s."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def link_checkout(collections_path: Path) -> Path:
    """Make `collections_path` a collections path that holds this checkout, and return it."""
    link = collections_path / "ansible_collections/apiwire/k8s"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(CHECKOUT)
    return collections_path
