import pytest
import uproot

from higgsjet import pipeline
from higgsjet.simulation import generator
from higgsjet.simulation.conversion import scan_generator_file
from higgsjet.simulation.variations import EFT_BRANCHES


@pytest.fixture
def convert_content(tmp_path):
    """Return a function that converts a file's bytes into out.root, and returns its `Events` and its `Runs` entry.

    It also checks that the file's metadata predicts the branches that are written.
    """

    def convert_and_read(content, file_name="in.lhe", **options):
        input_path = tmp_path / file_name
        input_path.write_bytes(content)
        pipeline.convert(input_path, tmp_path / "out.root", workers=1, **options)
        expected_branches = set(scan_generator_file(input_path, ()).branches)
        if options.get("eft"):
            expected_branches.update(EFT_BRANCHES)
        with uproot.open(tmp_path / "out.root") as file:
            assert set(file["Events"].keys()) == expected_branches
            return file["Events"].arrays(), file["Runs"].arrays()[0]

    return convert_and_read


@pytest.fixture
def unit_cross_section(monkeypatch):
    """Replace the slow estimate of a sample's cross-section by 1 pb, for tests that do not check a rate."""
    monkeypatch.setattr(generator, "estimate_biased_cross_section", lambda _config: 1.0)
