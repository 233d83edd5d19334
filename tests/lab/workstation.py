"""An operator's side of a lab: kubeconfigs, credentials and an exec plugin."""

import base64
import json
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .base import Lab
from .system import write

EXEC_V1 = "client.authentication.k8s.io/v1"

# Prints the next of the prepared answers, and the last one from then on.
_PLUGIN = f"""#!{sys.executable} -S
import json, os, sys
with open(sys.argv[0] + ".calls", "a+") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"].strip(), file=calls)
    calls.seek(0)
    count = len(calls.readlines())
answers = json.load(open(os.environ["ANSWERS"]))
status = answers[min(count, len(answers)) - 1]
print(json.dumps({{"kind": "ExecCredential", "apiVersion": sys.argv[1], "status": status}}))
"""


def embedded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def document(cluster: dict[str, Any], user: dict[str, Any], name: str = "lab") -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {k: v for k, v in cluster.items() if v is not None}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


class Operator:
    def __init__(self, lab: Lab, home: Path) -> None:
        self.lab, self.home = lab, home
        self.ca = lab.path("cp1", "/etc/kubernetes/pki/ca.crt").read_text()

    def save(self, name: str, content: str | dict[str, Any], mode: int = 0o600) -> str:
        write(self.home / name, content if isinstance(content, str) else yaml.safe_dump(content), mode)
        return str(self.home / name)

    def cluster(self, **settings: Any) -> dict[str, Any]:
        base = {"server": f"https://{self.lab.endpoint}", "certificate-authority-data": embedded(self.ca)}
        return {**base, **{key.replace("_", "-"): value for key, value in settings.items()}}

    def kubeconfig(self, user: dict[str, Any] | None = None, **cluster: Any) -> str:
        return self.save("config", document(self.cluster(**cluster), self.user() if user is None else user))

    def pair(self, name: str = "alice", seconds: float = 30 * 86400) -> tuple[str, str]:
        """A client certificate for an administrator, and its key."""
        ca_key = self.lab.path("cp1", "/etc/kubernetes/pki/ca.key").read_bytes()
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
        certificate = x509.CertificateBuilder(
            issuer_name=x509.load_pem_x509_certificate(self.ca.encode()).subject,
            subject_name=x509.Name.from_rfc4514_string(f"CN={name},O=system:masters"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(seconds=seconds),
        ).sign(serialization.load_pem_private_key(ca_key, None), hashes.SHA256())
        pem = serialization.Encoding.PEM
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return certificate.public_bytes(pem).decode(), private.decode()

    def user(self, name: str = "alice", seconds: float = 30 * 86400) -> dict[str, Any]:
        certificate, key = self.pair(name, seconds)
        return {"client-certificate-data": embedded(certificate), "client-key-data": embedded(key)}

    def token(self, name: str, seconds: float = 30 * 86400) -> str:
        """A bootstrap token, which unlike a service account's can live for only seconds. `name` has six letters."""
        end = (datetime.now(timezone.utc) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
        data = {"token-id": name, "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"}
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": f"bootstrap-token-{name}", "namespace": "kube-system"},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {**data, "expiration": end},
        }
        self.lab.kubectl("replace", "--force", "--validate=false", "-f", "-", input=json.dumps(secret))
        return f"{name}.0123456789abcdef"

    def plugin(self, *answers: dict[str, Any], **settings: Any) -> dict[str, Any]:
        """A user whose exec plugin gives these answers in turn."""
        self.save("bin/plugin", _PLUGIN, 0o755)
        self.save("bin/plugin.calls", "")
        variables = [{"name": "ANSWERS", "value": self.save("answers.json", json.dumps(answers))}]
        base = {"apiVersion": EXEC_V1, "command": "bin/plugin", "args": [EXEC_V1], "interactiveMode": "Never"}
        return {"exec": {**base, "env": variables, **settings}}

    def plugin_calls(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.home / "bin/plugin.calls").read_text().splitlines()]

    def whoami(self, kubeconfig: str, *args: str, env: dict[str, str] | None = None, prefix: Any = ()) -> Any:
        """The user that the real kubectl is taken for, or None if it fails. Its error is left in `complaint`."""
        review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        done = subprocess.run(
            [*prefix, self.lab.programs / "kubectl", "create", "--raw", path, "-f", "-", *args],
            input=review,
            capture_output=True,
            text=True,
            env={**self.lab.environment(), "HOME": str(self.home), "KUBECONFIG": kubeconfig, **(env or {})},
            timeout=120,
        )
        self.complaint = done.stderr
        return None if done.returncode else json.loads(done.stdout)["status"]["userInfo"]
