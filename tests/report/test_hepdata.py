"""The tables of a HEPData submission."""

import tarfile

import pytest
import yaml
from synthetic_run import build_metadata, build_search, build_yields

from higgsjet.report.hepdata import build_submission, find_collision_energy
from higgsjet.results import Count, RegionYields, Yields

LABELS = {"w": "V + jets", "z": "V + jets", "qcd": "Background"}
EXPECTED_COUNTS = {"w": 1234567.891, "z": 0.000123456789, "qcd": 98765432.1}
OBSERVED_COUNT = 123_456_789


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Return the parsed files of a validated submission. Only its first region has data, from one of two eras."""
    processes = {name: Count(value=value, error=value / 7, up=2, down=1) for name, value in EXPECTED_COUNTS.items()}
    common_fields = {"processes": processes, "background": Count(value=1, error=1, up=0, down=0), "sidebands": None}
    regions = {
        "second": RegionYields(**common_fields, data=None, luminosity=20),
        "first": RegionYields(**common_fields, data=OBSERVED_COUNT, luminosity=10),
    }
    luminosities = {"2017": 10, "2018": 10}
    yields = Yields(luminosities=luminosities, regions=regions, by_era={}, blinded=None, decorrelated={}, notes=[])
    monkeypatch.chdir(tmp_path)
    region_labels = {"first": "Signal region", "second": "Signal region"}
    metadata = build_metadata(roles=dict.fromkeys(LABELS, "minor"), labels=LABELS, processes={}, regions=region_labels)
    build_submission(yields, None, metadata, 13_000).create_files("tables")
    with tarfile.open("submission.tar.gz") as tar_file:
        return {name: list(yaml.safe_load_all(tar_file.extractfile(name))) for name in tar_file.getnames()}


def test_every_process_and_region_has_its_own_label_and_exact_counts(archive):
    (table,) = archive["yields.yaml"]
    *columns, luminosity = table["dependent_variables"]
    values = {column["qualifiers"][0]["value"]: column["values"] for column in columns}
    assert list(values) == ["V + jets (w)", "V + jets (z)", "Background (qcd)", "Background", "Data"]
    for name, count in EXPECTED_COUNTS.items():
        cell = values[f"{LABELS[name]} ({name})"][0]
        assert cell["value"] == count
        assert cell["errors"][0]["symerror"] == count / 7
    assert values["Data"] == [{"value": "-"}, {"value": OBSERVED_COUNT}]
    assert luminosity["values"] == [{"value": 20}, {"value": 10}]
    regions = [cell["value"] for cell in table["independent_variables"][0]["values"]]
    assert regions == ["Signal region (second)", "Signal region (first)"]


def test_a_table_has_a_location_and_keywords(archive):
    _, table = archive["submission.yaml"]
    keywords = {keyword["name"]: keyword["values"] for keyword in table["keywords"]}
    assert table["location"] == "Data from yields.json"
    assert set(keywords) == {"cmenergies", "observables", "phrases", "reactions"}
    assert keywords["cmenergies"] == [13_000]


@pytest.mark.parametrize(
    ("eras", "source", "expected"),
    [
        (["all"], "Pythia 8", 14_000),
        (["2016APV", "UL2018"], "", 13_000),
        (["2022EE"], "", 13_600),
        (["2018", "2022"], "", None),
        (["all"], "", None),
    ],
)
def test_the_collision_energy_is_stated_only_where_it_is_known(eras, source, expected):
    metadata = build_metadata(luminosities=dict.fromkeys(eras, 10.0), source=source)
    assert find_collision_energy(metadata) == expected


def build_tables_by_name(search):
    submission = build_submission(build_yields(), search, build_metadata(), None)
    return {table.name: table for table in submission.tables}


def test_a_mass_spectrum_sums_the_backgrounds_and_omits_unfitted_bins():
    _, observed, background, signal, *_ = build_tables_by_name(build_search())["Mass spectra 1"].variables
    assert observed.values == [110, 95, 80, 61, 38, "-"]
    assert background.values == [105, 90, 73, 60, 40, "-"]
    assert signal.values == [0, 1, 6, 2, 0, "-"]


def test_cross_sections_are_strengths_times_predictions():
    table = build_tables_by_name(build_search())["Pseudo-data cross-sections"]
    values = {variable.name: variable.values for variable in table.variables}
    assert values["Generated Higgs pT"] == [(300, 650), (650, 2000)]
    assert values["Cross-section"] == pytest.approx([150, 30])
    assert values["Upper end of the 68% interval"] == pytest.approx([210, 36])
    assert values["Lower end of the 95% interval"] == ["-", "-"]


def test_a_blinded_search_has_only_expected_strengths_and_limits():
    search = build_search()
    search.measurement.mu = None
    search.measurement.signal = None
    tables = build_tables_by_name(search)
    assert [name for name in tables if name.endswith("strengths")] == ["Expected strengths"]
    _, *columns = tables["Limit and significance"].variables
    assert [column.qualifiers[0]["value"] for column in columns] == ["Expected", "Expected"]
