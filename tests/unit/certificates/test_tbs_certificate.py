"""Certificates and CSRs that are prepared here, signed by the real openssl, and judged by it."""

import base64
import subprocess
import time
from datetime import datetime, timezone

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils import _signing
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import StepError
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base import tbs_certificate
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.tbs_certificate import DAY, Revision
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.x509 import read_certificates
from cryptography import x509
from pki import begins

KEYS = {"rsa": "rsa:2048", "p256": "ec -pkeyopt ec_paramgen_curve:P-256", "p384": "ec -pkeyopt ec_paramgen_curve:P-384"}
EXTENSIONS = """
subjectAltName = DNS:Old.example.test, IP:192.0.2.1, URI:spiffe://example.test/api, DNS:kubernetes
keyUsage = critical, digitalSignature, keyEncipherment
extendedKeyUsage = {usage}
1.3.6.1.4.1.32473.1 = ASN1:UTF8String:private
"""


class Authority:
    def __init__(self, directory, ca_key="p256", leaf_key="p256", days=3650):
        self.directory, self.now = directory, time.time() + 60
        self.openssl(f"req -x509 -newkey {KEYS[ca_key]} -nodes -keyout ca.key -out ca.crt -subj /CN=ca -days {days}")
        self.openssl(f"req -newkey {KEYS[leaf_key]} -nodes -keyout old.key -out old.csr -subj /O=b/O=a/CN=api")
        self.ca, self.old = self.read("ca.crt"), self.issue()

    def openssl(self, words):
        done = subprocess.run(["openssl", *words.split()], cwd=self.directory, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def read(self, name):
        return read_certificates((self.directory / name).read_text(), name)[0]

    def issue(self, usage="serverAuth"):
        (self.directory / "ext").write_text(EXTENSIONS.format(usage=usage))
        self.openssl("x509 -req -in old.csr -CA ca.crt -CAkey ca.key -set_serial 1 -days 90 -extfile ext -out old.crt")
        return self.read("old.crt")

    def sign(self, tbs, key):
        spec = {"hash": tbs.hash, "key_path": str(self.directory / key), "data": base64.b64encode(tbs.data)}
        return base64.b64decode(_signing.sign(None, spec)["signature"])

    def revise(self, revision, key="ca.key"):
        tbs = tbs_certificate.prepare_certificate(self.old, self.ca, revision, self.now)
        return tbs_certificate.finish_certificate(tbs, self.sign(tbs, key), self.ca, self.now)


def other_extensions(certificate):
    return [one for one in certificate.parsed.extensions if not isinstance(one.value, x509.SubjectAlternativeName)]


@pytest.mark.parametrize(("ca_key", "leaf_key"), [("rsa", "p256"), ("p256", "rsa"), ("p384", "p384")])
def test_only_the_sans_change(tmp_path, ca_key, leaf_key):
    pki, revision = Authority(tmp_path, ca_key, leaf_key), Revision(("new.example.test", "2001:db8::1"), ("192.0.2.1",))
    old, new = pki.old, pki.revise(revision)
    (tmp_path / "new.crt").write_text(new.pem)
    pki.openssl("verify -CAfile ca.crt -purpose sslserver -verify_hostname new.example.test new.crt")
    shown = pki.openssl("x509 -in new.crt -noout -ext subjectAltName").splitlines()[1].strip()
    kept = "DNS:Old.example.test, URI:spiffe://example.test/api, DNS:kubernetes"
    assert shown == f"{kept}, DNS:new.example.test, IP Address:2001:DB8:0:0:0:0:0:1"
    assert (other_extensions(new), new.not_after) == (other_extensions(old), old.not_after)
    assert (new.parsed.subject.public_bytes(), new.parsed.public_key().public_numbers()) == (
        old.parsed.subject.public_bytes(),
        old.parsed.public_key().public_numbers(),
    )
    assert new.not_before <= pki.now - 300

    tbs = tbs_certificate.prepare_csr(old, revision)
    request = tbs_certificate.finish_csr(tbs, pki.sign(tbs, "old.key"))
    (tmp_path / "new.csr").write_text(request)
    assert "verify OK" in pki.openssl("req -in new.csr -verify -noout")
    assert shown in pki.openssl("req -in new.csr -text -noout")
    assert tbs_certificate.is_csr_of(request, tbs)
    assert not tbs_certificate.is_csr_of(request, tbs_certificate.prepare_csr(old, Revision(("other.example.test",))))


@pytest.mark.parametrize("ca_key", ["rsa", "p256"])
def test_a_tbs_certificate_is_the_same_in_every_process(tmp_path, ca_key):
    pki, made = Authority(tmp_path, ca_key), set()
    for _ in range(2):
        tbs_certificate._throwaway.cache_clear()
        made.add(tbs_certificate.prepare_certificate(pki.old, pki.ca, Revision(renew=True), pki.now))
    assert len(made) == 1


def test_the_throwaway_key_is_one_that_fips_mode_allows():
    assert tbs_certificate._throwaway(True).key_size >= 2048


@pytest.mark.filterwarnings("error")
def test_a_ca_with_the_serial_number_zero_signs_without_a_warning(tmp_path):
    pki = Authority(tmp_path)
    pki.openssl("req -x509 -key ca.key -out ca.crt -subj /CN=ca -days 3650 -set_serial 0")
    pki.ca = pki.read("ca.crt")
    (tmp_path / "new.crt").write_text(pki.revise(Revision(renew=True)).pem)
    assert "OK" in pki.openssl("verify -CAfile ca.crt new.crt")


@pytest.mark.parametrize(("ca_days", "days"), [(3650, 365), (200, 200), (30, 30)])
def test_a_renewal_lasts_a_year_or_as_long_as_its_ca(tmp_path, ca_days, days):
    pki = Authority(tmp_path, days=ca_days)
    new = pki.revise(Revision(renew=True))
    assert new.not_after <= pki.ca.not_after
    assert round((new.not_after - pki.now) / DAY) == days
    assert begins(new.parsed) == datetime.fromtimestamp(int(pki.now) - 300, timezone.utc)


def test_a_wrong_or_unusable_key_gives_no_certificate(tmp_path):
    pki = Authority(tmp_path)
    with pytest.raises(StepError, match="not that of its CA"):
        pki.revise(Revision(renew=True), "old.key")
    pki.openssl("pkey -in ca.key -aes128 -passout pass:secret -out locked.key")
    for key in ("locked.key", "absent.key", "ca.crt"):
        with pytest.raises(StepError, match=f"openssl could not use .*{key}"):
            pki.revise(Revision(renew=True), key)


def test_what_an_external_ca_returns_is_checked(tmp_path):
    (tmp_path / "other").mkdir()
    pki, other = Authority(tmp_path), Authority(tmp_path / "other")

    def fault(new, revision=Revision(), anchor=pki.ca, later=0):  # noqa: B008
        return tbs_certificate.unfit_to_serve([new], pki.old, revision, [anchor], pki.now + later)

    assert fault(pki.old) is None
    assert "another key" in fault(other.old)
    assert "not signed by this cluster's CA" in fault(pki.old, anchor=other.ca)
    assert fault(pki.old, Revision(add=("new.example.test",))) == "lacks new.example.test"
    assert fault(pki.old, Revision(drop=("kubernetes",))) == "still has kubernetes"
    assert "valid only from" in fault(pki.old, later=91 * DAY)
    assert "serverAuth" in fault(pki.issue("clientAuth"))


def test_only_public_blocks_of_a_file_leave_the_node(tmp_path):
    pki, both = Authority(tmp_path), tmp_path / "both.pem"
    both.write_text((tmp_path / "old.key").read_text() + pki.old.pem)
    assert _signing.public_blocks(None, {"path": str(both)})["pem"] == pki.old.pem.strip()


@pytest.mark.parametrize("ca_key", ["rsa", "p384"])
@pytest.mark.parametrize("pins_serial", [False, True])
def test_a_ca_that_is_signed_again_accepts_what_it_had_issued_after_its_old_end(tmp_path, ca_key, pins_serial):
    pki = Authority(tmp_path, ca_key, days=5)
    leaf = pki.issue("serverAuth\nauthorityKeyIdentifier = keyid" + ", issuer:always" * pins_serial)
    assert tbs_certificate.pins_serial(leaf) == pins_serial
    tbs = tbs_certificate.prepare_authority(pki.ca, pki.now, 3650 * DAY, pins_serial)
    new = tbs_certificate.finish_certificate(tbs, pki.sign(tbs, "ca.key"), pki.ca, pki.now)
    (tmp_path / "new.crt").write_text(new.pem)
    pki.openssl(f"verify -CAfile new.crt -check_ss_sig -attime {int(pki.now + 30 * DAY)} old.crt")
    assert (new.identity, new.not_before, other_extensions(new)) == (
        pki.ca.identity,
        pki.ca.not_before,
        other_extensions(pki.ca),
    )
    assert (new.parsed.serial_number == pki.ca.parsed.serial_number) == pins_serial


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("-days 900", None),
        ("-days 1", "ends no later"),
        ("-days 900 -subj /CN=other", "another subject or key"),
        ("-days 900 -addext keyUsage=digitalSignature", "may not sign"),
        ("-days 900 -addext subjectKeyIdentifier=01:02", "another subjectKeyIdentifier"),
        ("-days 900 -addext nameConstraints=permitted;DNS:example.test", "name constraints"),
    ],
)
def test_a_ca_that_someone_else_signed_must_be_the_same_ca(tmp_path, options, why):
    pki = Authority(tmp_path, days=5)
    pki.openssl(f"req -x509 -key ca.key -out new.crt -subj /CN=ca {options}")
    refusal = tbs_certificate.unfit_to_succeed(pki.read("new.crt"), pki.ca, pki.now)
    assert why in refusal if why else refusal is None
