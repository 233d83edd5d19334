"""Every public name of every release is still there, and unchanged. See tests/pins/README.md."""

import re

import pins
import pytest
from ansible_collections.apiwire.k8s.plugins.module_utils._errors import InputError
from direct import judge_snapshots
from lab.collection import CHECKOUT
from pins.names import breaks, public_names, words_of


@pytest.fixture(params=pins.stored("names.json").values(), ids=list(pins.stored("names.json")))
def release(request):
    return pins.load(request.param)


def test_no_name_is_gone_or_changed(release):
    assert breaks(release["names"], public_names(CHECKOUT)) == []


def test_each_rule_id_is_in_the_code_and_in_the_manual(release):
    manual = " ".join(page.read_text() for page in CHECKOUT.glob("docs/**/*.md"))
    rules = {rule for listed in release["rules"].values() for rule in listed}
    assert rules - words_of(CHECKOUT) == set()
    assert rules - set(re.findall(r"[\w-]+", manual)) == set()


def test_the_variables_that_name_rules_still_take_each_id(release, tmp_path):
    every_rule = [rule for listed in release["rules"].values() for rule in listed]
    variables = {"apiwire_also_repair": release["rules"]["rules"], "apiwire_ignore": every_rule}
    run = judge_snapshots(tmp_path, [CHECKOUT / "tests/unit/reports/data/format-1/snapshot.json"], variables)
    assert run.report["error"] is None


def test_a_mistyped_rule_in_apiwire_ignore_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"apiwire_ignore names 'kube-proxy-sever'.* Did you mean kube-proxy-server"):
        judge_snapshots(tmp_path, ["unread.json"], {"apiwire_ignore": "kube-proxy-sever:w1"})


OPTION = {"type": "str", "default": "a", "choices": ["a", "b"], "required": False}


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ({"m o": OPTION, "m new": OPTION}, []),
        ({"m o": {**OPTION, "choices": ["a", "b", "c"]}}, []),
        ({"m o": OPTION, "n": {}, "n o": {"required": True}}, []),
        ({}, ["m o is gone"]),
        ({"m o": {**OPTION, "default": "b"}}, ["m o: default was 'a', and is 'b'"]),
        ({"m o": {**OPTION, "type": "list"}}, ["m o: type was 'str', and is 'list'"]),
        ({"m o": {**OPTION, "choices": ["a"]}}, ["m o: choices was ['a', 'b'], and is ['a']"]),
        ({"m o": {**OPTION, "required": True}}, ["m o: required was False, and is True"]),
        ({"m o": OPTION, "m new": {"required": True}}, ["m new is new, and required"]),
    ],
)
def test_only_a_harmless_addition_is_no_break(present, expected):
    assert breaks({"m": {}, "m o": OPTION}, {"m": {}, **present}) == expected
