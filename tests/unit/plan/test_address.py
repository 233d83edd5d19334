import ipaddress
import random
import string
from urllib.parse import urlsplit

import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.address import (
    Address,
    covers,
    parse_address,
    parse_server,
)


def random_host(rng):
    """A canonical host, and the ways to write it before a port."""
    kind = rng.randrange(3)
    if kind == 0:
        host = str(ipaddress.IPv4Address(rng.getrandbits(32)))
        return host, [host, f"[::ffff:{host}]"]
    if kind == 1:
        groups = ["2001", *(rng.choice(["0", "0", f"{rng.getrandbits(16):x}"]) for _ in range(7))]
        address = ipaddress.IPv6Address(":".join(groups))
        return str(address), [f"[{text}]" for text in (address, address.exploded, ":".join(groups))]
    labels = ["".join(rng.choices(string.ascii_lowercase + string.digits, k=rng.randint(1, 8))) for _ in range(4)]
    host = f"{labels[0]}-x." + ".".join(labels[1 : rng.randint(2, 4)])
    return host, [host, f"{host}."]


def test_every_spelling_of_an_address_means_the_same():
    rng = random.Random(1)
    for _ in range(1000):
        host, spellings = random_host(rng)
        port = rng.choice([443, 6443, rng.randint(1, 65535)])
        suffix = rng.choice([f":{port}", f":0{port}", "" if port == 443 else f":{port}"])
        text = rng.choice(["", "https://"]) + rng.choice(spellings) + suffix + rng.choice(["", "/"])
        text = "".join(rng.choice([letter, letter.upper()]) for letter in text)
        text = rng.choice(["", " "]) + text + rng.choice(["", " ", "\r\n"])
        address = parse_server(text)
        assert address == Address(host, port), text
        assert parse_address(str(address), 1) == parse_server(address.url) == address
        assert (urlsplit(address.url).hostname, urlsplit(address.url).port) == (host, port)


def test_damaged_text_is_refused_or_read_as_a_sound_address():
    rng, accepted = random.Random(2), 0
    for _ in range(6000):
        letters = list(f"{rng.choice(['', 'https://'])}{rng.choice(random_host(rng)[1])}:{rng.randint(1, 65535)}")
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(letters))
            letters[at : at + rng.randint(0, 1)] = rng.choice(["", *":[]/@%?#*. -\n\0é٣\"'$;"])
        try:
            address = parse_server("".join(letters))
        except InputError:
            continue
        accepted += 1
        assert set(address.host) <= set(string.ascii_lowercase + string.digits + ".:-_"), "".join(letters)
        assert parse_server(address.url) == address
    assert 100 < accepted < 5000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "neither a DNS name"),
        ("http://lb:80", "must use https"),
        ("lb:0", "not a port"),
        ("lb:65536", "not a port"),
        ("lb:https", "not a port"),
        ("https://lb/k8s/clusters/c-1", "has a path"),
        ("*.example.test:443", "wildcard"),
        ("2001:db8:1:2:3:4:5:6:443", "needs brackets"),
        ("[lb]:443", "neither a DNS name"),
        ("[fe80::1%eth0]:443", "neither a DNS name"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_server(text)


@pytest.mark.parametrize("text", ["https://me:hunter2@lb", "http://me:hunter2@lb", "https://me:hunter2/x@lb"])
def test_a_password_is_not_echoed(text):
    with pytest.raises(InputError) as refusal:
        parse_server(text)
    assert "hunter2" not in str(refusal.value)


def test_only_a_bare_host_takes_the_default_port():
    assert [parse_address(text, 6443).port for text in ("lb", "https://lb", "2001:db8::1:443")] == [6443, 443, 6443]


def test_a_wildcard_covers_one_label_and_no_address():
    hosts = ("a.example.test", "example.test", "a.b.example.test", "192.0.2.1")
    assert [covers(["*.example.test", "*.0.2.1"], host) for host in hosts] == [True, False, False, False]
