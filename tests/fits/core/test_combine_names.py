"""The names of processes and parameters in a Combine datacard."""

from higgsjet.fits.core.combine import NameSanitizer


def test_combine_names_are_valid_and_unique():
    sanitizer = NameSanitizer()
    names = ("systematic jes", "systematic 2017.lumi", "systematic r", "process z-bb", "process z_bb")
    assert [sanitizer[name] for name in names] == ["jes", "x2017_lumi", "r_2", "z_bb", "z_bb_2"]
