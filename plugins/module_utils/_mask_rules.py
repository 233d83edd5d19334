"""Which values may leave a node. Whatever no rule here keeps is masked."""

from __future__ import annotations

import base64
import ipaddress
import re
from functools import lru_cache

# Not one of YAML's indicators, so a masked scalar is still a scalar, quoted or not.
MASK = "^"

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|private|bearer|cookie|signature|apikey|accesskey|license"
    r"|(?:^|-)(?:keys?|pass|pwd?|pin|psk|otp|auth|salt|jwt|jws|dsn|exec|extra$|string-data|binary-data)(?:-|$)"
)
_HOLDS_NO_SECRET = re.compile(r"bootstrap-token|private-(?:address|ip)")
_PATH_NAME = re.compile(
    r"(?:.*-)?(?:(?:ca|cert|key)?file|dir|path|(?:kube)?config|conf|socket|certificate(?:-authority)?|cert|ca"
    r"|(?:client|peer|tls|server)-key)"
)
_ADDRESS_NAME = re.compile(
    r"(?:.*-)?(?:(?:api)?servers?(?:-overrides)?|server-name|hosts?|hostnames?|address(?:es)?|addr|endpoints?|urls?"
    r"|masters?|ips?|vip|cidrs?|subnets?|ip-range|domain|sans|issuer|jwks-uri|audiences|proxy|public-name"
    r"|initial-cluster|cluster-dns|hostname-override)"
)
_WORD_NAME = re.compile(
    r"kind|api-version|name|namespace|cluster|user|(?:current-)?context|cluster-name|node-name|uid|resource-version"
    r"|image|image-(?:repository|tag|pull-policy)|(?:kubernetes-)?version|component|tier|k8s-app|app|mode|type|scheme"
    r"|protocol|status|phase|reason|operator|effect|field-path|(?:dns|restart|failure)-policy|holder-identity"
    r"|(?:priority-class|service-account|container|resource)-name|(?:.*-)?port|authorization-mode|feature-gates"
    r"|requestheader-.*|leader-elect.*|etcd-prefix|(?:enable|disable)-admission-plugins|.*-address-types"
    r"|vip-(?:interface|leasename)|cp-namespace|ca-cert-hashes|provider"
    r"|(?:kubeadm-kubernetes-io|kubernetes-io-config|meta-helm-sh|olm|app-kubernetes-io)-.*"
    r"|argocd-argoproj-io-tracking-id|operator-sdk-primary-resource(?:-type)?|apiwire-.*"
)
_PATH = re.compile(r"[\w./@+~:\\ ()-]{1,1024}")
_WORD = re.compile(r"[\w./@:,=+*'()\[\] -]{1,512}")
_BOOTSTRAP_TOKEN = re.compile(r"(?<![a-z0-9.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9.-])")
_BLOB = re.compile(r"[A-Za-z0-9+]{65}|eyJ[\w-]{8}|PRIVATE KEY")
# A slip such as `token:abc` makes one value of a key and its secret.
_RUN_TOGETHER = re.compile(r"(?<![\w/.:@-])(?:token|password|client-key-data|certificateKey)[:=\s]")
# Chat and alerting services put the credential in a URL's path.
_RANDOM_PATH = re.compile(r"[A-Z]|\d[a-z]+\d+[a-z]|\d{6}|[0-9a-f]{8}|[a-z0-9]{32}")
_CONSTANT = re.compile(r"true|false|null|~|", re.IGNORECASE)
_HARMLESS = re.compile(
    r"yes|no|on|off|-?\d{1,5}|(?:\d{1,5}(?:ms|[hms]|[KMG]i)){1,3}|\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)",
    re.IGNORECASE,
)
_ADDRESS = re.compile(
    r"(?:[\w.-]{1,63}=)?(?:[a-z][a-z0-9]{1,9}://)?(?:\^*@)?"
    r"(?:\[[\w:.%]{2,64}\](?::\d*)?|[0-9a-f.]*:[0-9a-f]*:[0-9a-f:.]*|[\w.*-]*(?::\d*)?|\$\(\w+\)(?::\d+|:\$\(\w+\))?)"
    r"(?:/[\w./:~%-]*)?\^*",
    re.IGNORECASE,
)
_URL = re.compile(r"https?://(?:\[[0-9a-f:.]+\]|[\w.-]+)(?::\d{1,5})?/?", re.IGNORECASE)
_HOST = re.compile(r"localhost|(?:[\w-]{1,63}\.)+[a-z]{2,15}\.?(?::\d{1,5})?|[a-z0-9-]{1,63}:\d{2,5}", re.IGNORECASE)
_CERTIFICATE = re.compile(r"(-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----)")
_FLAG = re.compile(r"--[A-Za-z][\w.-]{0,80}(?:=|\Z)|-[a-z][a-z_-]{0,40}=|-[A-Za-z]\Z")
_PROGRAM = re.compile(r"(?:/[\w./-]{1,200}/|/)?[a-z][a-z.-]{0,40}")
_LINE = re.compile(r"[^ \t\r\n](?:[^\r\n]*[^ \t\r\n])?")


def blank(text: str) -> str:
    """Mask all but the line ends and the spaces around each line, which carry a document's structure."""
    return _LINE.sub(lambda match: MASK * len(match.group()), text)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """One spelling for certSANs, CERT_SANS and --cert-sans."""
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name).lower()).strip("-")


@lru_cache(maxsize=4096)
def suggests_secret(name: str) -> bool:
    name = plain_name(name)
    return bool(_SECRET_NAME.search(name)) and not _HOLDS_NO_SECRET.fullmatch(name)


def looks_secret(value: str) -> bool:
    return bool(_BOOTSTRAP_TOKEN.search(value) or _BLOB.search(value) or _RUN_TOGETHER.search(value))


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return b""


def _is_certificate(block: str) -> bool:
    # A certificate is one long sequence that opens with another. A key under the wrong label is not.
    der = _decoded(block.split("-----")[2])
    header = 2 + der[1] - 0x80 if der[:2] in (b"\x30\x81", b"\x30\x82") else 0
    whole = header and int.from_bytes(der[2:header], "big") == len(der) - header
    return bool(whole) and der[header : header + 2] in (b"\x30\x81", b"\x30\x82")


def only_certificates(pem: str) -> str | None:
    """PEM with any remarks masked, or None unless all its blocks are whole certificates."""
    parts = _CERTIFICATE.split(pem)
    if len(parts) == 1 or any("-----" in part for part in parts[::2]) or not all(map(_is_certificate, parts[1::2])):
        return None
    parts[::2] = map(blank, parts[::2])
    return "".join(parts)


def _certificate_data(value: str) -> str | None:
    if "-----" in value:
        return only_certificates(value)
    pem = _decoded(value).decode("latin-1")
    kept = only_certificates(pem)
    if kept is None or kept == pem:
        return kept and value
    encoded = base64.b64encode(kept.encode("latin-1")).decode()
    return encoded if len(encoded) == len(value) else None


def _address(word: str, public_path: bool) -> str:
    if len(word) >= 1024 or not _ADDRESS.fullmatch(word) or looks_secret(word):
        return blank(word)
    path = word.split("://", 1)[-1].partition("/")[2]
    return word if public_path or not _RANDOM_PATH.search(path) else word[: -len(path)] + blank(path)


def _addresses(value: str, public_path: bool = False) -> str:
    """A list of hosts and URLs, without credentials or a query."""
    if "@" in value:
        # A password may hold any character, so it runs to the last @.
        scheme = re.match(r"\s*[A-Za-z0-9]{2,10}://", value)
        start, end = scheme.end() if scheme else 0, value.rindex("@")
        value = value[:start] + MASK * (end - start) + value[end:]
    head = re.split(r"[?#]", value, maxsplit=1)[0]
    parts = re.split(r"([,;\s]+)", head + MASK * (len(value) - len(head)))
    if "," not in value and len([part for part in parts[::2] if part]) > 1:
        plain = all(_is_ip(part) or _HOST.fullmatch(part) or _URL.fullmatch(part) for part in value.split())
        return value if plain else blank(value)
    parts[::2] = [_address(part, public_path) for part in parts[::2]]
    return "".join(parts)


def _is_ip(value: str) -> bool:
    match = re.fullmatch(r"\[([^\]]+)\](?::\d{1,5})?|([\d.]+):\d{1,5}", value)
    try:
        ipaddress.ip_interface((match.group(1) or match.group(2)) if match else value)
    except ValueError:
        return False
    return True


def _is_harmless(value: str, hosts: bool) -> bool:
    if len(value) > 300 or looks_secret(value):
        return False
    patterns = (_HARMLESS, _URL, _HOST) if hosts else (_HARMLESS, _URL)
    return any(pattern.fullmatch(value) for pattern in patterns) or _is_ip(value)


def mask_value(name: str, value: str, hosts: bool = False) -> str:
    """Mask the value of a key, flag or variable. With `hosts`, a DNS name is harmless under an unknown name."""
    bare, key = value.strip(), plain_name(name)
    if _CONSTANT.fullmatch(bare):
        return value
    if _PATH_NAME.fullmatch(key) and _PATH.fullmatch(bare) and not looks_secret(bare):
        if not suggests_secret(name) or bare.startswith(("/", "./", "../")) or bare.endswith((".key", ".pem")):
            return value
    elif not suggests_secret(name) and _WORD_NAME.fullmatch(key) and _WORD.fullmatch(bare):
        if "://" in bare:
            return _addresses(value)
        return blank(value) if looks_secret(bare) else value
    if suggests_secret(name) or key == "bootstrap-token":
        return blank(value)
    if _ADDRESS_NAME.fullmatch(key):
        return _addresses(value, public_path=key == "server" or key.endswith(("issuer", "jwks-uri", "audiences")))
    if _is_harmless(bare, hosts):
        return value
    return _certificate_data(value) or blank(value)


def mask_words(words: list[str], is_command: bool, hosts: bool = False) -> list[str]:
    """Mask a command line, in which a flag's value follows `=` or is the next word."""
    masked, pending = [], ""
    for index, word in enumerate(words):
        flag = _FLAG.match(word)
        if flag and not looks_secret(flag.group()):
            masked.append(flag.group() + mask_value(flag.group(), word[flag.end() :], hosts))
        elif pending:
            # A one-letter flag says nothing about its value: -p may be a port or a password.
            masked.append(mask_value(pending, word, hosts) if len(pending) > 2 else blank(word))
        else:
            masked.append(word if index == 0 and is_command and _PROGRAM.fullmatch(word) else blank(word))
        pending = word if flag and "=" not in word else ""
    return masked
