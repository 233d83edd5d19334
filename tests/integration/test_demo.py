"""The README's sample is what the demo prints."""

import re
import textwrap

from lab import demo, faults
from lab.collection import CHECKOUT


def without_ports(text):
    return re.sub(r":\d{4,5}\b", ":PORT", text)


def test_the_readme_shows_the_demo_s_first_finding():
    sample = re.search(r"^    ERROR .*?^    FAILED: .*?$", (CHECKOUT / "README.md").read_text(), re.M | re.S)[0]
    with demo.start_lab() as lab:
        faults.kube_proxy_on_loopback(lab)
        assert without_ports(textwrap.dedent(sample)) in without_ports(demo.play(lab, "verify", should_pass=False))
