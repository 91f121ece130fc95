"""Comparing a run of a CMS preset with the output of a plain processor."""

import numpy as np
import uproot
import yaml
from manual import ROOT, list_code_blocks
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.config.paths import resolve_paths

JERC_FILE = "cms/jet_jerc_Summer22_V3.json.gz"
"""CMS's corrections of the small jets, in the reference data."""
LOOSE_CUTS = {"apply_triggers": False, "pt_range": (200, 3000), "mass_range": (0, 400), "rho_range": (-12, 0)}
"""The plain processors' parameters that correspond to `loosen_cuts`."""


def get_source_name(source, jet_type="AK4"):
    return f"Summer22_22Sep2023_V3_MC_{source}_{jet_type}PFPuppi"


def read_example(page, directory):
    """Return the entries that the manual's `page` adds to a preset, with their files in `directory`."""
    (text,) = list_code_blocks(ROOT / "docs" / page, "yml")
    return resolve_paths(yaml.safe_load(text), directory)


def loosen_cuts(preset_name, era):
    """Return the changes to a preset that drop the triggers and widen the ranges, since the public files are small."""
    preset = load_config(preset_name).model_dump(exclude_unset=True)
    windows = {"pt": LOOSE_CUTS["pt_range"], "msd": LOOSE_CUTS["mass_range"]}
    for region in preset["regions"].values():
        region["windows"] |= windows
        for key in "triggers", "data", "pt_edges":
            region.pop(key, None)
    del preset["eras"][era]["cuts"]["triggers"]
    selection = preset["selection"] | {"jets": {"min_pt": 200}, "rho": LOOSE_CUTS["rho_range"]}
    return {
        "eras": {era: preset["eras"][era]},
        "regions": preset["regions"],
        "selection": selection,
        "histograms": {"msd": preset["histograms"]["msd"] | {"range": LOOSE_CUTS["mass_range"]}},
    }


def fill_mass_histograms(config, directory):
    """Run `config` with its `msd` histogram only, and without the control plots."""
    pipeline.run(
        config.model_copy(update={"histograms": {"msd": config.histograms["msd"]}}), directory, workers=1, until="fit"
    )


def compute_scale(path, luminosity):
    """Return the expected events for each unit of generator weight, at a cross-section of 1 pb."""
    with uproot.open(path) as file:
        return 1000 * luminosity / np.sum(file["Events/genWeight"].array(library="np"), dtype=float)


def assert_equals_plain(directory, era, processes, plain_output, scale=1.0):
    """Assert that the sum of `processes` has the variations of `plain_output`, and its bins within 10⁻⁶."""
    has_variations = len(plain_output) > 1
    with uproot.open(directory / "histograms.root") as file:
        for region in plain_output["nominal"]:
            name = "msd_variations" if has_variations else "msd"
            paths = [f"regions/{region}/{era}/{process}/{name}" for process in processes]
            total = sum(file[path].to_hist() for path in paths if path in file)
            if has_variations:
                assert set(total.axes[1]) == set(plain_output)
            for variation, histograms in plain_output.items():
                actual = total[:, variation] if has_variations else total
                expected = scale * histograms[region].values(flow=True)
                assert_allclose(
                    actual.values(flow=True),
                    expected,
                    rtol=1e-6,
                    atol=1e-9 * scale,
                    err_msg=f"{era} {region} {variation}",
                )


def assert_every_variation_matters(plain_output):
    """Assert that each region has events, and that each variation changes a region, so that agreement is a test."""
    nominal = plain_output["nominal"]
    assert min(histogram.sum() for histogram in nominal.values()) > 10
    for variation, histograms in plain_output.items():
        assert variation == "nominal" or histograms != nominal, variation
