"""Encodings, number notations and size limits of a config file."""

import pytest

from higgsjet.config import Config, to_yaml, yaml_parser
from higgsjet.errors import UserError


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_accepts_windows_encodings_and_line_endings(load_text, encoding):
    assert load_text(to_yaml(Config()).replace("\n", "\r\n"), encoding) == Config()


@pytest.mark.parametrize("notation", ["50000", "50_000", "5e4", "5.0e+4", "'50000'", "050000"])
def test_accepts_common_number_notations(load_text, notation):
    assert load_text(f"events: {notation}").events == 50_000


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: [" + "0," * 2000 + "0]", "over 1,000 values"), ("seed: " + "[" * 200 + "]" * 200, "over 100 levels")],
    ids=["values", "depth"],
)
def test_rejects_oversized_config_before_the_python_loader_runs(load_text, monkeypatch, text, message):
    monkeypatch.setattr(yaml_parser, "MAX_VALUES", 1000)
    monkeypatch.delattr(yaml_parser, "_ConfigLoader")
    with pytest.raises(UserError, match=message):
        load_text(text)
