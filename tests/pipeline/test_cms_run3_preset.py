"""The `cms-run3` preset against a plain coffea processor that was written independently."""

import gzip
import shutil
from dataclasses import replace

import preset_comparison as comparison
import pytest
import toy_run3
from cms_toy import make_preset_config
from plain_cms_run3 import PlainRun3
from plain_processor import Correction

from higgsjet.config import load_config

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Branch .* already exists")]

LUMINOSITIES = {"2022": 7.98, "2022EE": 26.67, "2023": 18.08, "2023BPix": 9.69, "2024": 108.96}


def build_sample(path, era, process="tt"):
    return {"process": process, "era": era, "files": path} | ({"cross_section": 1} if process == "tt" else {})


def write_data(directory, version):
    """Write two data sets with the same events, from the runs with the bad crystal, and return their paths."""
    return {
        name: toy_run3.write_toy_events(directory / f"{name}.root", 4000, 9, version, data=True)
        for name in ("jetmet", "muon")
    }


def test_every_region_of_every_era_equals_the_plain_processor(tmp_path):
    versions = {"2022": 12, "2022EE": 12, "2023": 15, "2023BPix": 12, "2024": 15}
    files = {
        era: toy_run3.write_toy_events(tmp_path / f"{era}.root", 4000, seed, version)
        for seed, (era, version) in enumerate(versions.items())
    }
    data = write_data(tmp_path, version=12)
    samples = {f"tt-{era}": build_sample(path, era) for era, path in files.items()}
    samples |= {name: build_sample(path, "2022EE", name) for name, path in data.items()}
    systematics = {name: load_config("cms-run3").systematics[name] for name in ("jes", "unclustered")}
    config = make_preset_config("cms-run3", samples, systematics=systematics, collisions={"unblind": True})
    comparison.fill_mass_histograms(config, tmp_path / "run")
    for era, path in files.items():
        expected = PlainRun3(era, jet_shifts={"jes": 0.02}, unclustered_met=True).run(path)
        comparison.assert_every_variation_matters(expected)
        scale = comparison.compute_scale(path, LUMINOSITIES[era])
        comparison.assert_equals_plain(tmp_path / "run", era, ["tt"], expected, scale)
    comparison.assert_equals_plain(tmp_path / "run", "2022EE", data, PlainRun3("2022EE").run(data["muon"]))


@pytest.fixture(scope="module")
def correction_directory(reference, tmp_path_factory):
    """A directory with the files that the manual's example names. The large jets get the small jets' corrections."""
    directory = tmp_path_factory.mktemp("corrections")
    for name in "jetvetomaps", "jetid", "muon_Z":
        toy_run3.write_corrections(directory / f"{name}.json")
    shutil.copy(reference / comparison.JERC_FILE, directory / "jet_jerc.json.gz")
    content = gzip.decompress((directory / "jet_jerc.json.gz").read_bytes()).replace(b"AK4", b"AK8")
    (directory / "fatJet_jerc.json.gz").write_bytes(gzip.compress(content, compresslevel=1))
    return directory


def build_corrected_processor(directory, era, **parameters):
    """Return the plain processor with the corrections of the manual's example."""
    jerc_path = str(directory / "jet_jerc.json.gz")
    return PlainRun3(
        era,
        energy=Correction(jerc_path, comparison.get_source_name("L1L2L3Res")),
        jet_shifts={"CMS_scale_j_FlavorQCD": Correction(jerc_path, comparison.get_source_name("Regrouped_FlavorQCD"))},
        unclustered_met=True,
        muon_id=Correction(str(directory / "muon_Z.json"), toy_run3.MUON_ID),
        jet_id=Correction(str(directory / "jetid.json"), "AK4PUPPI_Tight"),
        veto_map=Correction(str(directory / "jetvetomaps.json"), toy_run3.VETO_MAP),
        **parameters,
    )


def test_corrections_of_the_manual_equal_the_plain_processor(correction_directory, tmp_path):
    files = {
        era: toy_run3.write_toy_events(tmp_path / f"{era}.root", 4000, version, version)
        for era, version in (("2022", 12), ("2024", 15))
    }
    data = write_data(tmp_path, version=15)
    samples = {f"tt-{era}": build_sample(path, era) for era, path in files.items()}
    samples |= {name: build_sample(path, "2024", name) for name, path in data.items()}
    changes = comparison.read_example("cms-run3.md", correction_directory)
    # The toy's rawFactor does not depend on η, so the new correction more than doubles some forward jets.
    changes["corrections"]["jets"]["reach"] = 0.4
    config = make_preset_config("cms-run3", samples, collisions={"unblind": True}, **changes)
    comparison.fill_mass_histograms(config, tmp_path / "run")
    for era, path in files.items():
        expected = build_corrected_processor(correction_directory, era).run(path)
        comparison.assert_every_variation_matters(expected)
        scale = comparison.compute_scale(path, LUMINOSITIES[era])
        comparison.assert_equals_plain(tmp_path / "run", era, ["tt"], expected, scale)

    plain = build_corrected_processor(correction_directory, "2024")
    data_energy = plain.energy._replace(name="Summer22_22Sep2023_RunCD_V3_DATA_L1L2L3Res_AK4PFPuppi")
    plain = replace(plain, energy=data_energy, jet_shifts={}, unclustered_met=False, muon_id=None)
    comparison.assert_equals_plain(tmp_path / "run", "2024", data, plain.run(data["muon"]))


def test_every_region_on_the_public_file_equals_the_plain_processor(reference, tmp_path):
    path = str(reference / "cms/nano_tt_v15.root")
    source = Correction(str(reference / comparison.JERC_FILE), comparison.get_source_name("Total"))
    systematics = {"jes": {"jet_energy": source._asdict()}, "unclustered": {"unclustered_met": True}}
    changes = comparison.loosen_cuts("cms-run3", "2024") | {"systematics": systematics}
    config = make_preset_config("cms-run3", {"tt": build_sample(path, "2024")}, **changes)
    comparison.fill_mass_histograms(config, tmp_path / "run")
    expected = PlainRun3("2024", jet_shifts={"jes": source}, unclustered_met=True, **comparison.LOOSE_CUTS).run(path)
    assert expected["nominal"]["ggf"].sum(flow=True) > 0
    assert expected["nominal"]["vh"].sum(flow=True) > 0
    comparison.assert_equals_plain(tmp_path / "run", "2024", ["tt"], expected, comparison.compute_scale(path, 108.96))
