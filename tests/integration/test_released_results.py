"""Jobs and modules still return every field that a release returned. See tests/pins/README.md."""

import pins
from pins.names import breaks
from pins.results import returned_fields


def test_no_field_is_gone_or_has_another_type(light):
    present = returned_fields(light)
    for path in pins.stored("results.json").values():
        assert breaks(pins.load(path)["fields"], present) == []
