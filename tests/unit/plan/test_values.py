import pytest
from ansible_collections.apiwire.k8s.plugins.plugin_utils._base.variables import (
    VariableError,
    as_bool,
    as_int,
    as_list,
    as_text,
    as_version,
    plain,
)


@pytest.mark.parametrize(
    ("reader", "value", "meaning"),
    [
        (as_list, "a", ["a"]),
        (as_list, " a, b ,", ["a", "b"]),
        (as_list, "['a', \"b\"]", ["a", "b"]),
        (as_list, "[no, 1.30]", ["no", "1.30"]),
        (as_list, "[2001:db8::1]:443,lb", ["[2001:db8::1]:443", "lb"]),
        (as_list, ["a", ["b"], None, ""], ["a", "b"]),
        (as_list, None, []),
        (as_bool, "No", False),
        (as_bool, " TRUE ", True),
        (as_int, "8443", 8443),
        (as_version, "v1.34.3", (1, 34)),
        (as_version, "release-2.28", (2, 28)),
        (as_version, 1.34, (1, 34)),
    ],
)
def test_text_is_read_for_its_meaning(reader, value, meaning):
    assert reader(value, "name") == meaning


@pytest.mark.parametrize(
    ("reader", "value", "cause"),
    [
        (as_list, "[a, b", "starts like a list"),
        (as_list, [{"a": 1}], "holds a dict"),
        (as_bool, "maybe", "true or false"),
        (as_int, True, "whole number"),
        (as_text, ["a"], "must be text"),
        (as_text, "{{ undefined }}", "could not be evaluated"),
        (as_version, 1.30, "put it in quotes"),
        (as_version, "latest", "must be a version"),
    ],
)
def test_a_refusal_names_the_variable_and_the_cause(reader, value, cause):
    with pytest.raises(VariableError, match=f"^name .*{cause}"):
        reader(value, "name")


def test_aliases_cannot_multiply_without_bound():
    value = ["x"]
    for _ in range(20):
        value = [value] * 10
    with pytest.raises(VariableError, match="more than"):
        plain(value, "name")
