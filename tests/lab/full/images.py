"""Builds the container images from this machine's programs, and loads them into the nodes."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..cache import cache_directory
from ..programs import COMPONENTS
from ..system import LabError, run, wait_for
from .layout import GO_SETTINGS, GUEST, NODE_ENV, SYSTEM_PATH, Layout
from .machines import Machines

BASE_IMAGE = "lab.test/base:1"
NGINX_IMAGE, HAPROXY_IMAGE = "lab.test/nginx:1", "lab.test/haproxy:1"
_ENVIRONMENT = [f"PATH={SYSTEM_PATH}:/busybox", *GO_SETTINGS]


def of_kubernetes(layout: Layout) -> list[Path]:
    return [_pause(layout), _base(), *(_component(layout, name) for name in (*COMPONENTS, "etcd"))]


def of_program(image: str, program: Path | str, *arguments: str) -> Path:
    """An image that runs one of the machine's programs."""
    inside = f"/usr/local/bin/{Path(program).name}"
    return _image(image, _with_libraries({inside: str(program)}), {}, [inside, *arguments])


def nginx() -> Path:
    """The official image has the stream module built in. Debian's nginx has to be told to load it."""
    stream = "/usr/lib/nginx/modules/ngx_stream_module.so"
    # The base system's lists of users and groups, and one file in each directory that nginx expects.
    files = {f"/etc/{name}": f"/usr/share/base-passwd/{name}.master" for name in ("passwd", "group")}
    files |= {f"{directory}/.keep": os.devnull for directory in ("/run", "/var/lib/nginx", "/var/log/nginx")}
    files |= _with_libraries({"/usr/sbin/nginx": _which("nginx"), stream: stream})
    return _image(NGINX_IMAGE, files, {}, ["nginx", "-g", f"daemon off; load_module {stream};"])


def haproxy() -> Path:
    return of_program(HAPROXY_IMAGE, _which("haproxy"), "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg")


def kube_proxy_with_nft(layout: Layout) -> Path:
    """It has no iptables, so only nftables mode can work."""
    files = {"/usr/local/bin/kube-proxy": str(layout.programs / "kube-proxy"), "/usr/sbin/nft": _which("nft")}
    files["/etc/protocols"] = str(layout.system / "etc/protocols")
    return _image(f"registry.k8s.io/kube-proxy:{layout.version}", _with_libraries(files), {})


def load(archives: Sequence[Path], machines: Machines, node: str, ctr: str) -> None:
    wait_for(f"containerd on {node}", lambda: machines.run(node, ctr, "version"))
    for archive in archives:
        with open(archive, "rb") as stream:
            argv = [*machines.prefix(node), ctr, "-n", "k8s.io", "images", "import", "-"]
            done = subprocess.run(argv, stdin=stream, capture_output=True, text=True, env=NODE_ENV)
        if done.returncode:
            raise LabError(f"cannot import {archive}: {done.stderr}")


def _cache() -> Path:
    path = cache_directory() / "images"
    path.mkdir(exist_ok=True)
    return path


def _pause(layout: Layout) -> Path:
    source = GUEST / "pause.c"
    program = _cache() / f"pause-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}"
    if not program.exists():
        partial = program.with_suffix(f".{os.getpid()}")
        run("cc", "-static", "-Os", "-o", partial, source)
        partial.rename(program)
    return _image(layout.pause_image, {"/pause": str(program)}, {}, ["/pause"])


def _base() -> Path:
    """Busybox, and the links that let a pod mount the node's /usr and run its programs."""
    busybox = _which("busybox")
    links = {f"/busybox/{applet}": "busybox" for applet in run(busybox, "--list").split() if applet != "busybox"}
    links.update({f"/{name}": f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")})
    return _image(BASE_IMAGE, {"/busybox/busybox": busybox}, links)


def _component(layout: Layout, name: str) -> Path:
    files, links = {f"/usr/local/bin/{name}": str(layout.programs / name)}, {}
    if name == "kube-proxy":
        iptables = os.path.realpath(_which("iptables"))
        plugins = map(str, Path("/usr/lib").glob("*/xtables/*.so"))
        files.update({path: path for path in (iptables, _which("conntrack"), *plugins)})
        links = {f"/usr/sbin/ip{v}tables{verb}": iptables for v in ("", "6") for verb in ("", "-save", "-restore")}
    tag = layout.etcd_tag if name == "etcd" else layout.version
    return _image(f"registry.k8s.io/{name}:{tag}", _with_libraries(files), links)


def _with_libraries(files: Mapping[str, str]) -> dict[str, str]:
    # /bin/sh brings in the loader, which some of conda-forge's programs need although ldd calls them static.
    listing = subprocess.run(["ldd", "/bin/sh", *files.values()], capture_output=True, text=True).stdout
    return {**files, **{path: path for path in re.findall(r"(/\S+) \(0x", listing)}}


def _which(program: str) -> str:
    return shutil.which(program, path=SYSTEM_PATH) or program


def _image(name: str, files: Mapping[str, str], links: Mapping[str, str], entrypoint: Sequence[str] = ()) -> Path:
    """A one-layer archive for `ctr images import`, cached by what goes into it."""
    sources = [(inside, os.stat(path).st_size, os.stat(path).st_mtime) for inside, path in sorted(files.items())]
    recipe = json.dumps([name, links, entrypoint, sources, _ENVIRONMENT])
    archive = _cache() / f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.tar"
    if archive.exists():
        return archive
    layer = _layer(files, links)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Env": _ENVIRONMENT, "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    members = {"layer.tar": layer, "config.json": json.dumps(config).encode()}
    members["manifest.json"] = json.dumps(manifest).encode()
    partial = archive.with_suffix(f".{os.getpid()}")
    with tarfile.open(partial, "w") as tar:
        for member, data in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return partial.rename(archive)


def _layer(files: Mapping[str, str], links: Mapping[str, str]) -> bytes:
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for inside, source in sorted(files.items()):
            if source == os.devnull:
                tar.addfile(tarfile.TarInfo(inside.lstrip("/")))
            else:
                tar.add(source, inside.lstrip("/"))
        for inside, target in links.items():
            link = tarfile.TarInfo(inside.lstrip("/"))
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
    return layer.getvalue()
