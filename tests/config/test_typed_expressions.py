"""Expressions as people type them: each gives the intended cut, or a message that names the mistake."""

import pytest

from higgsjet.config import load_config
from higgsjet.errors import UserError

TEMPLATE = """
samples:
  tt: {{role: minor, files: tt.root, cross_section: 3}}
objects:
  jets:
    from: Jet
    cut: {object_cut}
candidates: {{h1: "FatJet[0]"}}
regions:
  signal:
    cuts: {region_cuts}
"""


@pytest.mark.parametrize(
    ("object_cut", "region_cuts", "message"),
    [
        ("pt > 30", "[h1.pt > 1,000]", r"regions\.signal\.cuts.*000 is a number"),
        ("pt > 30", "[abs(h1.eta) < 2,4]", "4 is a number, and no cut"),
        ("[pt > 30, abs(eta) < 2,4]", "count(jets) > 0", r"objects\.jets\.cut.*4 is no condition"),
        ("abs(eta) < 2,4", "count(jets) > 0", "2.4 for 2,4"),
        ("jetId == 2 or 6", "count(jets) > 0", "6 is no condition"),
        ("abs(eta < 2.4)", "count(jets) > 0", "gets a condition"),
        ("! looseId", "count(jets) > 0", "line 7: .*write 'not'"),
        ("!looseId", "count(jets) > 0", "line 7: .*write 'not'"),
        ("“pt > 30”", "count(jets) > 0", "curly quotes"),
        ("pt > 30", "[jets[0].pt > 50]", "line 11: .*needs quotes"),
    ],
)
def test_mistake_that_would_change_the_selection_is_refused(tmp_path, object_cut, region_cuts, message):
    path = tmp_path / "config.yaml"
    path.write_text(TEMPLATE.format(object_cut=object_cut, region_cuts=region_cuts), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        load_config(path)
