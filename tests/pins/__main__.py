"""Record a release with its own code and its own labs."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

import yaml

from . import DATA

PARTS = ("names", "light", "full")

parser = argparse.ArgumentParser(prog="python -m pins", description=__doc__)
parser.add_argument("checkout", type=Path, help="a checkout of the release, which is only read")
parser.add_argument("--part", action="append", choices=PARTS, help="record only this; the labs need root")
arguments = parser.parse_args()
checkout = arguments.checkout.resolve()
if not (checkout / "galaxy.yml").is_file():
    parser.error(f"{checkout} has no galaxy.yml, so it is not a checkout of the collection")
version = yaml.safe_load((checkout / "galaxy.yml").read_text())["version"]

sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
sys.path.insert(0, str(checkout / "tests"))
with tempfile.TemporaryDirectory(prefix="apiwire-collections-") as collections:
    # Each import must wait for the line before it, or it would find another checkout.
    importlib.import_module("lab.collection").link_checkout(Path(collections))
    os.environ["ANSIBLE_COLLECTIONS_PATH"] = collections
    importlib.import_module("ansible.plugins.loader").init_plugin_loader([collections])
    record = importlib.import_module("pins.record")
    for part in arguments.part or PARTS:
        getattr(record, part)(DATA / version)
