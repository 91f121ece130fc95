"""The tables that the commands print."""

from synthetic_run import build_yields, read_released_results

from higgsjet.report import tables
from higgsjet.report.terminal import print_inspection, print_summary, print_yields
from higgsjet.results import Inspection, Residual
from higgsjet.search_results import Estimate

CATEGORY_GAIN = Estimate(value=3.21, error=0.45)
QUARTILES = [0.25, 0.5, 0.75]


def read_results_with_category_gain(category_gain, efficiencies):
    results = read_released_results()
    for tagger in results.gains.values():
        tagger.category_gain = category_gain
        tagger.category_efficiencies = efficiencies
    return results


def test_the_summary_names_both_gains(capsys):
    print_summary(read_results_with_category_gain(CATEGORY_GAIN, QUARTILES))
    output = capsys.readouterr().out
    assert all(text in output for text in ("Gain of one cut", "Gain of fixed categories", "3.21 ± 0.45", "AUC"))
    assert "categories is withheld" not in output


def test_a_withheld_gain_has_its_reason(capsys):
    print_summary(read_results_with_category_gain(None, QUARTILES))
    assert "too few simulated events" in capsys.readouterr().out


def test_the_categories_of_an_old_result_are_not_called_fixed():
    results = read_results_with_category_gain(CATEGORY_GAIN, [])
    assert "Gain of three categories" in tables.build_summary_table(results).header


def test_a_region_name_is_not_parsed_as_markup(capsys):
    yields = build_yields()
    yields.regions = {"[bold]:smile:": yields.regions["signal"]}
    print_yields(yields)
    assert "[bold]:smile:" in capsys.readouterr().out


def test_an_inspection_lists_only_the_properties_that_the_file_has(capsys):
    inspection = Inspection(
        path="events.root",
        layout="higgsjet",
        events=20,
        particles="all",
        simulated=True,
        truth=False,
        sum_of_weights=0,
        cross_section=None,
        taggers={"beta3": True},
        scores=[],
        stored_jets=5,
        residuals=[Residual(quantity="N2", jets=4, median=0.00123, largest=0.456)],
    )
    print_inspection(inspection)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:6] == [
        "File:                events.root",
        "Layout:              higgsjet",
        "Events:              20, simulation, without truth",
        "Particles:           all",
        "Sum of weights:      0",
        "Taggers it can feed: beta3",
    ]
    assert ["N2", "4", "0.0012", "0.46"] in [line.split() for line in lines[6:]]
