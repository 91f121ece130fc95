"""A user's text stays text in HTML, LaTeX and matplotlib."""

from html import escape

import pytest
from synthetic_run import build_metadata, build_run, build_yields

from higgsjet.report.figure_labels import format_label
from higgsjet.report.html_pages import render_control_page, render_report_page
from higgsjet.report.latex import escape_latex, format_latex_tables
from higgsjet.report.page import render_html
from higgsjet.report.table_format import TextTable
from higgsjet.results import SkippedFile

MARKUP = "<mark>{{ 6 * 7 }} & more</mark>"


def assert_is_escaped(html, expected_count):
    assert "<mark>" not in html
    assert html.count(escape(MARKUP)) == expected_count


@pytest.mark.parametrize("field_name", ["source", "config"])
def test_the_report_page_escapes_the_config(field_name):
    run = build_run(**{field_name: MARKUP})
    assert_is_escaped(render_report_page(run.results, run.metadata, None, []), 1)


def test_the_report_page_escapes_labels_notes_and_paths():
    run = build_run(labels=build_metadata().labels | {"higgs": MARKUP})
    run.results.notes = [MARKUP]
    run.results.skipped = [SkippedFile(sample="qcd", path=MARKUP, reason="unreadable")]
    html = render_report_page(run.results, run.metadata, build_yields(), [])
    assert_is_escaped(html, 5)  # the signal's label is in the title, the heading and the yields


def test_the_control_page_escapes_region_labels_and_quotes_paths():
    html = render_control_page(build_yields(), build_metadata(regions={"signal": MARKUP}), {"signal": ['a "b"#c']})
    assert_is_escaped(html, 2)
    assert 'src="a%20%22b%22%23c.png"' in html


def test_a_notebook_table_escapes_names():
    yields = build_yields()
    yields.regions = {MARKUP: yields.regions["signal"]}
    assert_is_escaped(render_html(yields), 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a_b & 5% #1", r"a\_b \& 5\% \#1"),
        ("bb̄ of $p_T$", r"b$\bar{\mathrm{b}}$ of $p_T$"),
        ("10 fb⁻¹ ± 1", r"10 fb$^{-1}$ $\pm$ 1"),
        ("<−", "$<${}$-$"),
        ("two\nlines", "two lines"),
        (r"\input{other}", r"{\textbackslash}input\{other\}"),
        (r"$\input{other}$", r"\${\textbackslash}input\{other\}\$"),
    ],
)
def test_latex_escapes_all_but_valid_math(text, expected):
    assert escape_latex(text) == expected


def test_a_latex_table_has_one_line_for_each_row():
    actual = format_latex_tables([TextTable(["Process", "A & B"], [["[x]", "1"]])])
    assert actual.splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"{}Process & A \& B \\",
        r"\midrule",
        r"{}[x] & 1 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("$p_T$ cut", "$p_T$ cut"), ("$x^$", r"\$x^\$"), ("_private_name", " private_name")],
)
def test_a_figure_label_keeps_valid_math_and_stays_in_the_legend(text, expected):
    assert format_label(text) == expected
