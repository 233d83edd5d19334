"""The manual against the code."""

import re

from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.settings import SPEC
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.judge import rule_ids
from ansible_collections.apiwire.k8s.plugins.plugin_utils._checks.preflight.rules import RULE_IDS
from ansible_collections.apiwire.k8s.plugins.plugin_utils._installers.model import PROBLEM_IDS
from lab.collection import CHECKOUT
from pins.names import documented_rules

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def test_each_rule_has_one_section_with_its_symptom_cause_and_fix():
    sections = re.findall(r"^### (\S+)\n(.*?)(?=^##|\Z)", (CHECKOUT / "docs/rules.md").read_text(), re.M | re.S)
    names = [name for name, _ in sections]
    assert len(names) == len(set(names))
    assert set(rule_ids()) - set(names) == set()
    assert [
        name for name, text in sections if not all(f"**{word}" in text for word in ("Symptom", "Cause", "Fix"))
    ] == []


def test_apiwire_ignore_takes_exactly_the_documented_ids():
    documented = {name for names in documented_rules(CHECKOUT).values() for name in names}
    assert {*rule_ids(), *PROBLEM_IDS, *RULE_IDS} == documented


def test_each_variable_is_described():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in SPEC if name not in text] == []


def test_each_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
