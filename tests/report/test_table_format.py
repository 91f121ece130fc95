"""The rounding of numbers, and the labels in tables."""

import pytest

from higgsjet.report.table_format import disambiguate_labels, format_with_uncertainty


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (2.1187, 0.0953, "2.119 ± 0.095"),
        (891_934, 5123, "891,900 ± 5,100"),
        (1 + 6e-14, 8e-14, "1"),
        (0, 0, "0"),
        (None, None, "–"),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, expected):
    assert format_with_uncertainty(value, error) == expected


@pytest.mark.parametrize(("value", "expected"), [(200_003, "200,003"), (1_234_567.0, "1,234,567")])
def test_an_exact_count_keeps_every_digit(value, expected):
    assert format_with_uncertainty(value, 0) == expected


def test_only_shared_and_reserved_labels_get_their_names_appended():
    actual = disambiguate_labels({"w": "V", "z": "V", "qcd": "Background", "tt": "Top"}, reserved=["Background"])
    assert actual == {"w": "V (w)", "z": "V (z)", "qcd": "Background (qcd)", "tt": "Top"}
