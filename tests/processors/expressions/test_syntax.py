"""What the parser accepts, what it refuses, and how it says so."""

import numpy as np
import pytest
from expression_toy import build_definitions, build_table, make_events
from fuzz_expressions import evaluate_or_refuse, generate_text

from higgsjet.processors.expressions.bounds import PtBoundFinder
from higgsjet.processors.expressions.compiler import Compiler
from higgsjet.processors.expressions.syntax import ExpressionError


@pytest.fixture(scope="module")
def table():
    return build_table(make_events(1))


@pytest.mark.parametrize(
    "text",
    [
        "  jets[0].pt>=50\n  and\tcount(muons)==0 ",
        "(jets[0].pt >= 50) & (count(muons) == 0)",
        "jets[0].pt ≥ 5e1 and\u00a0count(muons) − 1 == −1",
        "50 <= jets.pt[0] and ~any(muons) and true",
    ],
)
def test_other_spellings_give_the_same_values(table, text):
    np.testing.assert_array_equal(table[text], table["jets[0].pt >= 50 and count(muons) == 0"])


@pytest.mark.parametrize(
    ("text", "position", "reason"),
    [
        ("MET_pt > 1 && MET_phi > 0", 12, "write 'and' for &&"),
        ("count(muons) = 0", 14, "write == to compare"),
        ("MET_pt > 30 GeV", 12, "without its unit"),
        ("MET_pt > 1 & MET_phi > 0", 1, "bind tighter"),
        ("MET_pt^2", 1, r"write \*\* for a power"),
        ("1 + cuont(jets)", 5, "did you mean 'count'"),
        ("np.sqrt(MET_pt)", 1, r"write sqrt\(...\)"),
        ("2 * sum(jetz.pt)", 9, "did you mean 'jets'"),
        ("count(muon)", 7, "did you mean 'muons'"),
        ("jets.pt > 30", 1, "a list in each event"),
        ("sum(jets.pt * muons.pt)", 5, "lists of different objects"),
        ("jets[0] > 30", 1, "name a field"),
        ("jets[0.5].pt", 1, "whole number"),
        ("delta_r(jets[0])", 1, "can't take 1 arguments"),
        ("MET_pt > 1 # soft", 12, "comment"),
        ("(MET_pt > 1", 1, "never closed: .*needs quotes"),
        ("len(jets)", 1, "write count"),
        ("__import__('os').system('true')", 1, "unknown function 'system'"),
        ("jets.__class__", 1, "underscore"),
        ("[jet.pt for jet in jets]", 1, "no such syntax"),
        ("(lambda: 1)()", 1, "unknown function"),
        ("9" * 400, 1, "no number"),
        ("1 + " * 600 + "1", 2001, "the limit is 2000 characters"),
        ("abs(" * 150 + "1" + ")" * 150, 401, "nested over 100 levels"),
    ],
)
def test_error_names_the_key_the_position_and_the_remedy(text, position, reason):
    with pytest.raises(ExpressionError, match=rf"^columns\.x: at character {position} of .*{reason}") as error:
        Compiler(build_definitions()).compile_column(text, "columns.x")
    assert len(str(error.value)) < 420


def test_error_names_the_definition_that_holds_the_mistake():
    compiler = Compiler(build_definitions({"jets": {"from": "Jet", "cut": "pt > 30 and abz(eta) < 2"}}))
    with pytest.raises(ExpressionError, match=r"^objects\.jets\.cut: at character 13 .*did you mean 'abs'"):
        compiler.compile_column("count(jets)", "regions.signal.cuts")


def test_cycle_is_an_error():
    compiler = Compiler(build_definitions(columns={"a": "b + 1", "b": "2 * a"}))
    with pytest.raises(ExpressionError, match="a depends on itself: a → b → a"):
        compiler.compile_column("a")


def test_repeated_definitions_are_compiled_once():
    columns = {"c0": "MET_pt"} | {f"c{index}": f"c{index - 1} + c{index - 1}" for index in range(1, 41)}
    events = make_events(1)
    table = build_table(events, columns=columns)
    np.testing.assert_array_equal(table["c40"], 2.0**40 * events["MET_pt"])
    assert len(table.compiler.program.instructions) < 100


def test_random_text_is_evaluated_or_refused_with_a_message(table):
    rng = np.random.default_rng(1)
    outcomes = [evaluate_or_refuse(table, generate_text(rng.bytes(40))) for _ in range(1500)]
    assert 100 < sum(outcomes) < 1400


@pytest.mark.parametrize(
    ("condition", "bound"),
    [
        ("jets[0].pt > 450", 450),
        ("300 <= tagged[1].pt < 500", 300),
        ("jets[0].pt > 450 or jets[1].pt > 200", 200),
        ("jets[0].pt > 450 or MET_pt > 200", 0),
        ("jets[0].pt < 450", 40),
        ("not jets[0].pt < 450", 0),
        ("count(jets[jets.pt > 100]) >= 2 and MET_pt > 900", 100),
        ("count(jets) == 0", 0),
        ("any(Jet.pt > 70)", 70),
        ("muons[0].pt > 450", 0),
    ],
)
def test_pt_bound_is_implied_by_its_condition(table, condition, bound):
    node = table.compiler.compile_column(condition).node
    assert PtBoundFinder(table.compiler.program, "Jet").find_bound(node) == bound
    assert not np.any(table[f"({condition}) and max(Jet.pt) < {bound}"] == 1)
