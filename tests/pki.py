"""Read and spoil a lab's certificates, and play an external CA, without the collection's code."""

import base64
import re
import shutil
import ssl
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from lab.base import CLUSTER_INFO

AUTHORITIES = ("ca", "front-proxy-ca", "etcd/ca")
KUBESPRAY_ETCD = "/etc/ssl/etcd/ssl/ca"
PKI = "/etc/kubernetes/pki"
SERVING = f"{PKI}/apiserver.crt"
KUBELET = "/var/lib/kubelet/pki/kubelet-client-current.pem"
_BLOCK = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----\n", re.S)
_EMBEDDED = re.compile(r"(?<=client-certificate-data: )\S+")
_EMBEDDED_CA = re.compile(r"(?<=certificate-authority-data: )\S+")


def locate(lab, node, path):
    """A node's file on this machine. In the full lab a link's target is a path on the node."""
    file = lab.path(node, path)
    return file.with_name(file.readlink().name) if file.is_symlink() else file


def read(path):
    """The certificate in a file or kubeconfig."""
    text = path.read_text()
    if embedded := _EMBEDDED.search(text):
        text = base64.b64decode(embedded[0]).decode()
    return x509.load_pem_x509_certificate(_BLOCK.search(text)[0].encode())


def pem(certificate):
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def key_pem(key):
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*forms).decode()


def write(path, certificate):
    """Replace the certificate by one rename, which a running API server notices at once."""
    new = pem(certificate)
    text, embedded = _EMBEDDED.subn(base64.b64encode(new.encode()).decode(), path.read_text())
    partial = path.with_name(f".{path.name}")
    partial.write_text(text if embedded else _BLOCK.sub(new, text, count=1))
    partial.chmod(path.stat().st_mode)
    partial.rename(path)


def _utc(certificate, name):
    """cryptography 40, the oldest that is supported, has only the forms without a zone."""
    return getattr(certificate, f"{name}_utc", None) or getattr(certificate, name).replace(tzinfo=timezone.utc)


def begins(certificate):
    return _utc(certificate, "not_valid_before")


def ends(certificate):
    return _utc(certificate, "not_valid_after")


def names(certificate):
    return [
        str(entry.value) for entry in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    ]


def pair_at(certificate, key):
    return read(certificate), serialization.load_pem_private_key(
        key.read_bytes(), None, unsafe_skip_rsa_key_validation=True
    )


def authority(lab, name="ca", host="cp1"):
    if name == KUBESPRAY_ETCD:
        return pair_at(lab.path(host, f"{name}.pem"), lab.path(host, f"{name}-key.pem"))
    # kubespray's `pki` is a link, whose target is a path on the node.
    directory = locate(lab, host, PKI)
    return pair_at(directory / f"{name}.crt", directory / f"{name}.key")


def sign(model, by, days=(-1, 365), without=(), key=None):
    """A certificate like `model`, which may be a request, valid between two numbers of days from now."""
    start, end = (datetime.now(timezone.utc) + timedelta(days=day) for day in days)
    builder = x509.CertificateBuilder().subject_name(model.subject).issuer_name(by[0].subject)
    builder = builder.public_key(key or model.public_key()).serial_number(x509.random_serial_number())
    for extension in model.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectAlternativeName):
            value = x509.SubjectAlternativeName([entry for entry in value if str(entry.value) not in without])
        builder = builder.add_extension(value, extension.critical)
    return builder.not_valid_before(start).not_valid_after(end).sign(by[1], hashes.SHA256())


def reissue(lab, node, path, **changes):
    file = locate(lab, node, path)
    name = "etcd/ca" if "etcd" in path else "front-proxy-ca" if "front-proxy" in path else "ca"
    write(file, sign(read(file), authority(lab, name), **changes))


def expire(lab, node, path):
    reissue(lab, node, path, days=(-366, -1))


def leaves(lab, node):
    """Every file on a node that holds a certificate other than a CA's."""
    root = lab.path(node)
    files = [path for path in lab.path(node, PKI).rglob("*.crt") if not path.name.endswith("ca.crt")]
    kubeconfigs = [*lab.path(node, "/etc/kubernetes").glob("*.conf"), *root.glob("root/.kube/config")]
    files += [path for path in kubeconfigs if _EMBEDDED.search(path.read_text())]
    return [*(f"/{path.relative_to(root)}" for path in files), KUBELET]


def served(lab, node):
    text = ssl.get_server_certificate((lab.address(node), lab.bind_port), timeout=30)
    return x509.load_pem_x509_certificate(text.encode())


def loaded(lab, node):
    lab.wait_for("the certificate to be served", lambda: served(lab, node) == read(lab.path(node, SERVING)))


def dial(lab, node, name):
    """Have the real kubectl verify one API server under a name."""
    flags = [f"--server=https://{lab.api_server(node)}", f"--tls-server-name={name}"]
    kubeconfig = lab.path(node, "/etc/kubernetes/admin.conf")
    return lab.run(node, lab.programs / "kubectl", f"--kubeconfig={kubeconfig}", *flags, "get", "--raw=/api")


def bundle(text):
    """The certificates in a file or ConfigMap, or those of the CA that a kubeconfig embeds."""
    if embedded := _EMBEDDED_CA.search(text):
        text = base64.b64decode(embedded[0]).decode()
    return [x509.load_pem_x509_certificate(block.encode()) for block in _BLOCK.findall(text)]


def holders(lab, certificate):
    """Every file on the nodes that has a CA's certificate, less the backups that kubespray leaves."""
    tops = ("/etc/kubernetes", "/etc/ssl/etcd", "/root/.kube")
    files = (file for node in lab.nodes for top in tops for file in sorted(lab.path(node, top).rglob("*")))
    plain = (file for file in files if file.is_file() and not file.is_symlink() and not file.name.endswith("~"))
    return [file for file in plain if certificate in bundle(file.read_text(errors="replace"))]


def _swapped(text, old, new):
    if embedded := _EMBEDDED_CA.search(text):
        return text.replace(embedded[0], base64.b64encode(_swapped(pem(old), old, new).encode()).decode())
    return text.replace(pem(old), new)


def replace_in_files(files, old, new):
    """Put the PEM `new` in place of a CA's certificate."""
    for file in files:
        partial = file.with_name(f".{file.name}")
        partial.write_text(_swapped(file.read_text(), old, new))
        shutil.copymode(file, partial)
        partial.rename(file)


def replace_in_cluster_info(lab, old, new):
    if old in bundle(text := lab.configmap(*CLUSTER_INFO[:2])["data"]["kubeconfig"]):
        lab.replace_in_configmap(*CLUSTER_INFO, text, _swapped(text, old, new))


def replace_authority(lab, old, new):
    """Everywhere, with no restart."""
    files = holders(lab, old)
    replace_in_cluster_info(lab, old, new)
    replace_in_files(files, old, new)


def redated(lab, name, days):
    """A CA's certificate, and another for its key that is valid between two numbers of days from now."""
    pair = authority(lab, name)
    return pair[0], sign(pair[0], pair, days)


def redate(lab, name, days):
    old, new = redated(lab, name, days)
    replace_authority(lab, old, pem(new))
    return new
