"""Read and change a static pod's manifest."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from typing import Any

from ...module_utils._errors import InputError
from ...module_utils._files import Edit
from ...module_utils._scan import flag_items, flag_values
from .fields import Field
from .yaml_text import change_list, load_first, set_scalar


@dataclass(frozen=True)
class Manifest:
    """A pod's main container. The value of a flag or variable that no check reads is masked."""

    name: str
    flags: dict[str, str]
    env: dict[str, str]
    document: dict[str, Any]


def _open(text: str, place: str) -> tuple[Field, Field]:
    """The pod, and the container that has its name or else the first."""
    pod = Field(load_first(text, place), place)
    if pod["kind"].value != "Pod":
        raise InputError(f"{place} is not a pod's manifest, or is truncated: its kind is not Pod")
    containers = pod["spec"]["containers"].each()
    if not containers:
        raise pod["spec"]["containers"].refuse("is missing or empty; the file may be truncated")
    name = pod["metadata"]["name"].required()
    return pod, next((container for container in containers if container["name"].value == name), containers[0])


def _words(container: Field) -> list[Field]:
    return container["command"].each() + container["args"].each()


def _check_whole(pod: Field, container: Field) -> None:
    """A file that was cut short is often still YAML. kubeadm writes the image and the volumes late."""
    if not container["image"].raw().strip():
        raise container["image"].refuse("is missing or empty")
    volumes = {volume["name"].raw() for volume in pod["spec"]["volumes"].each()}
    for mount in container["volumeMounts"].each():
        if mount["name"].raw() not in volumes:
            raise mount.refuse("names a volume that the pod lacks; the file may be truncated")


def read_manifest(text: str, place: str) -> Manifest:
    pod, container = _open(text, place)
    _check_whole(pod, container)
    variables = [item for item in container["env"].each() if not item["valueFrom"].value]
    return Manifest(
        name=pod["metadata"]["name"].required(),
        flags=flag_values([word.raw() for word in _words(container)]),
        env={item["name"].raw(): item["value"].raw() for item in variables},
        document=pod.value,
    )


@dataclass(frozen=True)
class Mount:
    source: str
    sub_path: str
    target: str


def host_mounts(manifest: Manifest, place: str) -> dict[str, list[Mount]]:
    """By container, what it mounts of the host."""
    spec = Field(manifest.document, place)["spec"]
    try:
        paths = {volume["name"].raw(): volume["hostPath"]["path"].raw() for volume in spec["volumes"].each()}
        return {
            container["name"].raw(): [
                Mount(source, mount["subPath"].raw(), posixpath.normpath("/" + mount["mountPath"].raw().lstrip("/")))
                for mount in container["volumeMounts"].each()
                if (source := paths.get(mount["name"].raw()))
            ]
            for container in spec["containers"].each()
        }
    except InputError:
        return {}  # The kubelet runs no such pod.


def set_flag(text: str, place: str, name: str, value: str) -> list[Edit]:
    _, container = _open(text, place)
    words = _words(container)
    spelled = [word.raw() for word in words]
    present = [(old, index) for flag, old, index in flag_items(spelled) if flag == name]
    if len(present) > 1:
        raise container.refuse(
            f"has --{name} {len(present)} times, and some flags add up while others do not; leave one"
        )
    if present:
        old, index = present[0]
        new = f"--{name}={value}" if spelled[index].startswith("--") else value
        return [] if old == value else set_scalar(text, place, words[index].path, new)
    if "-c" in spelled[:3] or not words:
        raise container.refuse("runs a shell script or its image's own command, so a flag cannot be added safely")
    return change_list(text, place, words[-1].path[:-1], [f"--{name}={value}"])
