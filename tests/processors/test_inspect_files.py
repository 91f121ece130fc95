"""`inspect` on CMS's layouts, and on files that no analysis can use."""

import nano
import pytest

from higgsjet import pipeline


@pytest.mark.parametrize(
    ("name", "limits"), [("pfnano", (0.27, 0.35, 0.016, 9e-4, 9e-4)), ("nano_tt_v15", (0.22, 1.6, 0.0024, 4e-4, 4e-4))]
)
def test_reclustered_jets_match_the_stored_jets(reference, name, limits):
    inspection = pipeline.inspect(reference / "cms" / f"{name}.root")
    assert inspection.residuals[0].jets == inspection.stored_jets > 15
    for residual, limit in zip(inspection.residuals, limits, strict=True):
        assert residual.median < residual.largest < limit
    assert inspection.taggers["particles"]
    assert inspection.taggers["two-stream"] == (name == "pfnano")


def test_command_prints_the_layout_and_the_unusable_taggers(higgs, command, tmp_path):
    file_name = "a:b [red].root"  # uproot and rich both give these characters a meaning
    path = nano.write_events(tmp_path / file_name, nano.build_branches(higgs.events[:20], "jets-only"))
    process = command("inspect", path)
    assert process.returncode == 0, process.stderr
    for text in file_name, "PFNano", "in jets", "FatJet_btagHbb", "raw pT (%)":
        assert text in process.stdout
    assert "two-stream" in process.stdout.split("Taggers it can't")[1]


def test_describes_files_that_no_analysis_can_use(plain_branches, reference, tmp_path):
    without_jets = pipeline.inspect(nano.write_events(tmp_path / "muons.root", plain_branches, without=["FatJet"]))
    assert without_jets.events == 400
    assert "Muon" in without_jets.collections
    assert not any(without_jets.taggers.values())
    assert "FatJet" in without_jets.problem
    assert "luminosityBlock" in pipeline.inspect(reference / "cms/missing_luminosityBlock.root").problem
    assert pipeline.inspect(reference / "cms/nano_dy_empty.root").events == 0
