"""The numbers in the tables of the search and the couplings."""

import json

from synthetic_run import RELEASED_DIRECTORY, build_constraint, build_search, read_released_search

from higgsjet.report import search_tables
from higgsjet.search_results import Expected, Joint, Measurement


def test_a_search_of_version_0_2_0_loads_without_loss_and_has_its_tables():
    search = read_released_search()
    stored_search = json.loads((RELEASED_DIRECTORY / "search.json").read_bytes())
    assert search.model_dump(mode="json", exclude_unset=True) == stored_search
    assert search_tables.build_ranking_table(search).rows == [["FatJet_mine", "3.48 ± 0.30", "–", "0.59", "0.36", "2"]]
    assert search_tables.build_measurement_table(search).rows == [
        ["μ", "1.21 ± 0.39", "1.00 ± 0.36"],
        ["Significance", "4.12", "3.48 ± 0.30"],
        ["95% CLs limit on μ", "1.98", "0.59 (0.41 to 0.88)"],
        ["Z → bb̄ strength", "0.93 ± 0.22", "1"],
        ["Goodness of fit", "p = 1", "–"],
    ]


def test_asimov_data_have_only_the_expected_column():
    search = read_released_search()
    search.measurement.source = "Asimov data"
    assert search_tables.build_measurement_table(search).rows == [
        ["μ", "1.00 ± 0.36"],
        ["Significance", "3.48 ± 0.30"],
        ["95% CLs limit on μ", "0.59 (0.41 to 0.88)"],
    ]


def test_note_names_the_taggers_that_agree_with_the_best():
    search = read_released_search()
    assert search_tables.format_ranking_notes(search) == []
    for name, z in ("close", 3.0), ("far", 2.0):
        search.ranking[name] = search.ranking[search.tagger].model_copy(update={"z": Expected(value=z, error=0.3)})
    (note,) = search_tables.format_ranking_notes(search)
    assert "does not rank FatJet_mine, close:" in note


def test_a_withheld_result_shows_its_reason_and_no_number():
    search = read_released_search()
    sensitivity = search.ranking[search.tagger]
    sensitivity.withheld = "a reason"
    sensitivity.z = Expected()
    sensitivity.upper_limit = None
    sensitivity.mu_error = None
    search.measurement = Measurement(source="collisions", withheld="a reason", order=(3, 2))
    assert search_tables.build_withheld_table(search).rows == [[search.tagger, "a reason"]]
    rows = search_tables.build_measurement_table(search).rows[:3]
    assert {cell for row in rows for cell in row[1:]} == {"withheld"}


def test_a_blinded_measurement_shows_only_expected_numbers():
    search = read_released_search()
    search.measurement = Measurement(source="blinded collisions", order=(3, 2))
    rows = search_tables.build_measurement_table(search).rows[:3]
    assert [row[1] for row in rows] == ["blinded"] * 3
    assert rows[1][2] == "3.48 ± 0.30"


def test_the_bands_have_their_yields_and_shares():
    actual = search_tables.build_bands_table(build_search()).rows
    assert actual == [["fail", "9,000", "90.00%", "10.0", "25.0%"], ["pass", "1,000", "10.00%", "30.0", "75.0%"]]


def test_the_decorrelation_table_has_both_cuts():
    (actual,) = search_tables.build_decorrelation_table(read_released_search()).rows
    assert actual == ["FatJet_mine", "5.0%", "0.537 ± 0.013", "0.005 (4/3)", "0.005 (4/3)", "-0.2 ± 2.4"]


def test_the_scan_has_its_points_its_maximum_and_its_moments():
    search = build_search()
    assert search_tables.build_scan_table(search).rows[0] == ["70", "-0.50 ± 0.50", "-1.00"]
    caption = search_tables.describe_scan(search.measurement)
    assert caption == "The highest local Z is 3.00 at 160 GeV, with a global p-value of 0.012."
    assert search_tables.build_closure_table(search).rows[-1] == ["Signal at 3 masses", "mean Z 1.00", "width 2.00"]


def test_cross_sections_are_strengths_times_predictions():
    strengths, cross_sections, uncertainties, efficiencies = search_tables.build_signal_tables(build_search())
    assert strengths.header == ["μ", "Pseudo-data", "Expected"]
    assert strengths.rows[0] == ["ggF", "1.50 +0.60 −0.40", "1.00 +0.60 −0.40"]
    assert [row[1] for row in cross_sections.rows] == ["150 +60 −40", "30.0 +6.0 −4.0"]
    assert uncertainties.rows == [["statistics", "0.4", "0.4"], ["jets", "0.3", "0.3"], ["all", "0.5", "0.5"]]
    assert efficiencies.rows == [["signal", "0.95 ± 0.10"]]


def test_withheld_strengths_show_their_reason():
    search = build_search()
    search.measurement.signal = None
    search.expected.processes = Joint(withheld="a reason")
    assert search_tables.build_signal_tables(search)[0].rows == [["withheld", "a reason"]]


def test_an_interval_end_has_its_error_in_brackets_or_is_open():
    header, (row,) = search_tables.build_constraints_table([build_constraint("baseline", "paper")])
    assert header[1:] == ["κt, 68%", "κt, 95%", "κg, 68%", "κg, 95%"]
    assert row[:3] == ["none, paper, 300 fb⁻¹", "[0.80(2), 1.20(1)]", "[0.50, open]"]
