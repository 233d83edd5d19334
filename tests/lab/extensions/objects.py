"""Certificates, and the API objects that make an API server call out."""

import base64
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PORT = 9443


@dataclass
class Issued:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey
    issuer: "Issued | None"

    @property
    def pem(self):
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    @property
    def key_pem(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self.key.private_bytes(*form).decode()

    @property
    def root(self):
        return self.issuer.root if self.issuer else self

    @property
    def chain(self):
        """With its intermediates, and without its root."""
        return self.pem + (self.issuer.chain if self.issuer and self.issuer.issuer else "")


def issue(name, by=None, *, ca=False, days=(-1, 90), sans=True, usage=None):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    subject = x509.Name.from_rfc4514_string(f"CN={name[:64]}")
    builder = x509.CertificateBuilder(
        by.certificate.subject if by else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        *(now + timedelta(days=offset) for offset in days),
    ).add_extension(x509.BasicConstraints(ca, None), True)
    if sans and not ca:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    if usage:
        builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), False)
    return Issued(builder.sign(by.key if by else key, hashes.SHA256()), key, by)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def made(api, kind, name, namespace=None, metadata=None, **fields):
    placed = {"namespace": namespace} if namespace else {}
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **placed, **(metadata or {})}, **fields}


def secret(namespace, name, issued, **data):
    data = {"tls.crt": issued.chain, "tls.key": issued.key_pem, "ca.crt": issued.root.pem, **data}
    return made("v1", "Secret", name, namespace, data={key: encoded(text) for key, text in data.items() if text})


def service(namespace, name, selector, target=PORT, metadata=None, **spec):
    ports = [{"name": "https", "port": 443, "targetPort": target}]
    return made("v1", "Service", name, namespace, metadata, spec={"selector": selector, "ports": ports, **spec})


def client_config(namespace, name, bundle, port=443):
    trust = {"caBundle": encoded(bundle)} if bundle else {}
    return {"service": {"namespace": namespace, "name": name, "port": port}, **trust}


def webhook(name, config, kind="Validating", metadata=None, resources=("configmaps",), **more):
    """Called for objects that are labelled hook=NAME."""
    hook = {
        "name": f"{name}.lab.test",
        "clientConfig": config,
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": list(resources)}],
        "objectSelector": {"matchLabels": {"hook": name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        **more,
    }
    return made("admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration", name, None, metadata, webhooks=[hook])


def admitted(name):
    """What sets off the webhook of that name."""
    return made("v1", "ConfigMap", "trial", "default", {"labels": {"hook": name}})


def crd(group, config, versions=("v1", "v2")):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": one, "served": True, "storage": one == "v1", "schema": schema} for one in versions],
        "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": config, "conversionReviewVersions": ["v1"]}},
    }
    return made("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec=spec)


def api_service(group, config, **more):
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10, **config, **more}
    return made("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=spec)
