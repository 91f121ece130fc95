"""The numbers in the tables of the taggers, the cutflow and the yields."""

import pytest
from synthetic_run import build_metadata, build_yields, read_released_results

from higgsjet.report import tables, yield_tables
from higgsjet.results import Count, CutflowRow, Robustness
from higgsjet.search_results import Estimate


def test_the_summary_has_each_result_in_its_column():
    header, rows = tables.build_summary_table(read_released_results())
    assert rows[0] == ["none", "5.32 ± 0.15", "–", "–", "–", "–", "–"]
    assert dict(zip(header, rows[1], strict=True)) == {
        "Tagger": "lund-cnn",
        "Z at 3000/fb": "6.45 ± 0.24",
        "Gain of one cut": "1.212 ± 0.036",
        "Gain of fixed categories": "–",
        "AUC": "0.7835 ± 0.0089",
        "Signal efficiency of the cut": "0.681 ± 0.010",
        "Rejection at 50%": "7.57 ± 0.83",
    }


def test_the_sensitivity_table_has_the_median_limit_and_its_bands():
    actual = tables.build_sensitivity_table(read_released_results()).rows[0]
    assert actual == ["none", "955 ± 54", "2,650 ± 150", "0.367 ± 0.010", "0.26 to 0.51", "0.20 to 0.69"]


def test_the_overview_without_significances_is_the_discrimination_table():
    results = read_released_results()
    results.significance = {}
    (table,) = tables.build_overview_tables(results)
    assert table.rows[0] == ["lund-cnn", "0.7835 ± 0.0089", "7.57 ± 0.83", "4,463"]


def test_the_cutflow_has_expected_and_raw_counts():
    header, rows = tables.build_cutflow_table(read_released_results(), build_metadata().samples)
    assert header == ["Cut", "ZH", "Z + bb", "MadGraph"]
    assert rows[-1][1:] == ["401.0 ± 9.0 (2,000)", "4,630 ± 150 (2,000)", "2,042 ± 95 (463)"]


@pytest.mark.parametrize(
    ("data_cuts", "expected_cuts"),
    [
        (["all", "lumi mask", "pt"], ["all", "lumi mask", "pt"]),
        (["pt", "lumi mask", "all"], ["all", "pt", "lumi mask"]),
    ],
    ids=["compatible orders", "conflicting orders"],
)
def test_the_cutflow_merges_the_cuts_of_all_samples(data_cuts, expected_cuts):
    def build_rows(cuts):
        return [CutflowRow(cut=cut, events=1, expected=1, expected_error=0) for cut in cuts]

    results = read_released_results()
    results.cutflow = {"qcd": build_rows(["all", "pt"]), "data": build_rows(data_cuts)}
    rows = tables.build_cutflow_table(results, {"qcd": "QCD", "data": "Data"}).rows
    assert [row[0] for row in rows] == expected_cuts
    assert ["lumi mask", "–", "1 (1)"] in rows


@pytest.mark.parametrize("sample_order", [("qcd", "data"), ("data", "qcd")])
def test_the_rows_of_blinded_data_follow_the_cuts_that_they_include(sample_order):
    cuts = {"qcd": ["all", "pt", "b-tag", "rho", "n2"], "data": ["all", "sidebands", "no duplicate"]}
    results = read_released_results()
    results.cutflow = {
        name: [CutflowRow(cut=cut, events=1, expected=1, expected_error=0) for cut in cuts[name]]
        for name in sample_order
    }
    rows = tables.build_cutflow_table(results, {"qcd": "QCD", "data": "Data"}).rows
    assert [row[0] for row in rows] == [*cuts["qcd"], "sidebands", "no duplicate"]


def test_the_robustness_table_has_a_column_for_each_condition():
    def build_studies(auc, gain):
        study = Robustness(auc=Estimate(value=auc, error=0.02), gains={"50%": gain}, events=10)
        return dict.fromkeys(results.taggers, study)

    results = read_released_results()
    results.robustness = {
        "as trained": build_studies(0.9, Estimate(value=2, error=0.3)),
        "smeared": build_studies(0.8, None),
    }
    header, rows = tables.build_robustness_table(results)
    assert header == ["Tagger", "As trained", "Smeared"]
    assert rows[0] == ["lund-cnn, AUC", "0.900 ± 0.020", "0.800 ± 0.020"]
    assert rows[1] == ["    gain of one cut at 50%", "2.00 ± 0.30", "–"]


def test_the_yields_have_labels_in_the_configured_order_and_both_uncertainties():
    header, rows = yield_tables.build_total_table(build_yields(), build_metadata(order=("z",)))
    assert header == ["10 fb⁻¹", "Signal region"]
    assert rows == [
        ["Z + jets", "73.0 ± 8.5 (+10.0% −20.0%)"],
        ["Higgs", "11.0 ± 3.3 (+10.0% −20.0%)"],
        ["Multijet", "525 ± 23 (+10.0% −20.0%)"],
        ["Background", "598 ± 24 (+10.0% −20.0%)"],
        ["Data", "610"],
    ]


def test_blinded_data_is_compared_with_the_background_in_the_sidebands():
    yields = build_yields()
    yields.regions["signal"].sidebands = Count(value=477, error=22, up=0, down=0)
    actual = yield_tables.build_total_table(yields).rows[-2:]
    assert actual == [["Background in the sidebands", "477 ± 22"], ["Data in the sidebands", "610"]]


def test_eras_have_tables_only_if_there_are_several():
    yields = build_yields()
    assert yield_tables.build_era_tables(yields) == []
    yields.by_era["2022"] = yields.by_era["2018"]
    yields.luminosities["2022"] = 5
    assert [table.header[0] for table in yield_tables.build_era_tables(yields)] == ["2018, 10 fb⁻¹", "2022, 5 fb⁻¹"]
