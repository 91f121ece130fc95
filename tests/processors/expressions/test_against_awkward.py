"""Expressions against plain awkward code, on random events."""

import operator

import awkward as ak
import numpy as np
import pytest
import vector
from expression_toy import build_table, make_events
from numpy.testing import assert_allclose

from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.corrections.settings import JetShift


def to_vectors(objects):
    return ak.with_name(objects, "Momentum4D", behavior=vector.backends.awkward.behavior)


class PlainObjects:
    """The entries of `expression_toy.OBJECTS`."""

    def __init__(self, events):
        self.events = events
        self.all_jets = to_vectors(events["Jet"])
        muons = to_vectors(events["Muon"])
        self.muons = muons[(muons.pt > 30) & muons.looseId]
        jets = self.all_jets[(self.all_jets.pt > 40) & (abs(self.all_jets.eta) < 2)]
        self.jets = jets[ak.all(self.compute_distances(jets) > 1, axis=2)]
        leading_jets = self.jets[:, :3]
        self.tagged = leading_jets[ak.argsort(leading_jets.tag, ascending=False)]

    def compute_distances(self, jets):
        paired_jets, paired_muons = ak.unzip(ak.cartesian([jets, self.muons], nested=True))
        return paired_jets.deltaR(paired_muons)


def get_entry(lists, index):
    return ak.pad_none(lists, index + 1)[:, index]


def to_floats(values):
    return ak.to_numpy(ak.fill_none(ak.values_astype(values, float), np.nan))


def get_matched_pt(plain):
    indices = get_entry(plain.events["Muon"].jetIdx, 0)
    return ak.firsts(plain.all_jets.pt[ak.local_index(plain.all_jets) == ak.fill_none(indices, -1)])


PLAIN_CODE = {
    "sum(jets.pt)": lambda plain: ak.sum(plain.jets.pt, axis=1),
    "count(jets[jets.tag > 0.3])": lambda plain: ak.num(plain.jets[plain.jets.tag > 0.3]),
    "sum(jets.tag > 0.3)": lambda plain: ak.sum(plain.jets.tag > 0.3, axis=1),
    "max(abs(jets.eta))": lambda plain: ak.max(abs(plain.jets.eta), axis=1),
    "min(Jet_pt[Jet_pt > 50])": lambda plain: ak.min(plain.all_jets.pt[plain.all_jets.pt > 50], axis=1),
    "all(jets.pt > 60)": lambda plain: ak.all(plain.jets.pt > 60, axis=1),
    "any(muons)": lambda plain: ak.num(plain.muons) > 0,
    "any((Jet.jetId & 2) > 0)": lambda plain: ak.any(plain.all_jets.jetId & 2 > 0, axis=1),
    "tagged[1].pt": lambda plain: get_entry(plain.tagged.pt, 1),
    "jets[-1].eta": lambda plain: ak.firsts(plain.jets.eta[:, ::-1]),
    "sum(jets[1:-1].pt)": lambda plain: ak.sum(plain.jets.pt[:, 1:-1], axis=1),
    "sum(jets.pt[-2:])": lambda plain: ak.sum(plain.jets.pt[:, -2:], axis=1),
    "mass(tagged[0], tagged[1])": lambda plain: (get_entry(plain.tagged, 0) + get_entry(plain.tagged, 1)).mass,
    "(jets[0] + muons[0]).eta": lambda plain: (get_entry(plain.jets, 0) + get_entry(plain.muons, 0)).eta,
    "(jets[0] + jets[1]).phi": lambda plain: (get_entry(plain.jets, 0) + get_entry(plain.jets, 1)).phi,
    "sum(jets).pt": lambda plain: np.hypot(ak.sum(plain.jets.px, axis=1), ak.sum(plain.jets.py, axis=1)),
    "delta_r(jets[0], muons[0])": lambda plain: get_entry(plain.jets, 0).deltaR(get_entry(plain.muons, 0)),
    "delta_phi(jets[0], MET)": lambda plain: np.arccos(np.cos(get_entry(plain.jets.phi, 0) - plain.events["MET_phi"])),
    "count(Jet[delta_r(Jet, muons) < 1.5])": lambda plain: ak.sum(
        ak.any(plain.compute_distances(plain.all_jets) < 1.5, axis=2), axis=1
    ),
    "sum(jets.pt / MET.pt)": lambda plain: ak.sum(plain.jets.pt / plain.events["MET_pt"], axis=1),
    "Jet[Muon[0].jetIdx].pt": get_matched_pt,
    "Jet[Muon.jetIdx].pt[0]": get_matched_pt,
    "(jets[0] if MET_pt > 50 else muons[0]).pt": lambda plain: np.where(
        plain.events["MET_pt"] > 50, to_floats(get_entry(plain.jets.pt, 0)), to_floats(get_entry(plain.muons.pt, 0))
    ),
    "mass(p4(jets[0].pt, jets[0].eta, jets[0].phi, 125))": lambda plain: 125 + 0 * get_entry(plain.jets.pt, 0),
    "PSWeight[1] * sum(PSWeight)": lambda plain: plain.events["PSWeight"][:, 1] * ak.sum(plain.events["PSWeight"], -1),
    "exists(jets[2])": lambda plain: ak.num(plain.jets) > 2,
    "PuppiMET_pt if has(PuppiMET_pt) else MET_pt": lambda plain: plain.events["MET_pt"],
    "count(Jet[not has(Jet.puId) or Jet.puId > 0])": lambda plain: ak.num(plain.all_jets),
}


@pytest.fixture(scope="module")
def plain_and_table():
    events = make_events(1)
    return PlainObjects(events), build_table(events)


@pytest.mark.parametrize("expression", PLAIN_CODE)
def test_expression_equals_plain_code(plain_and_table, expression):
    plain, table = plain_and_table
    expected = to_floats(PLAIN_CODE[expression](plain))
    assert np.isfinite(expected).sum() > 20
    assert_allclose(table[expression], expected, rtol=1e-7, atol=1e-7)


class RandomExpressions:
    """Draws expressions together with their values, which are NaN where they are missing."""

    def __init__(self, plain, seed):
        self.plain = plain
        self.rng = np.random.default_rng(seed)

    def choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def draw_list(self):
        """Return the expression of some objects, and those objects."""
        name = self.choose(["jets", "muons", "tagged"])
        objects = getattr(self.plain, name)
        for _ in range(self.rng.integers(3)):
            if self.rng.random() < 0.5:
                start, stop = (int(bound) for bound in self.rng.integers(-2, 4, 2))
                name, objects = f"{name}[{start}:{stop}]", objects[:, start:stop]
            else:
                threshold = round(self.rng.uniform(0, 0.6), 2)
                name, objects = f"{name}[{name}.tag > {threshold}]", objects[objects.tag > threshold]
        return name, objects

    def draw_number(self, depth):
        kind = self.rng.integers(5 if depth else 2)
        if kind < 2:
            name, objects = self.draw_list()
            field = self.choose(["pt", "eta", "tag"])
            if kind == 0:
                index = int(self.rng.integers(2))
                return f"{name}[{index}].{field}", to_floats(get_entry(objects[field], index))
            reducer = self.choose(["sum", "min", "max", "count"])
            return f"{reducer}({name}.{field})", to_floats(getattr(ak, reducer)(objects[field], axis=1))
        left_text, left = self.draw_number(depth - 1)
        right_text, right = self.draw_number(depth - 1)
        if kind == 2:
            symbol, function = self.choose([("+", np.add), ("-", np.subtract), ("*", np.multiply)])
            return f"({left_text} {symbol} {right_text})", function(left, right)
        if kind == 3:
            return f"max(sqrt(abs({left_text})), {right_text})", np.maximum(np.sqrt(abs(left)), right)
        condition_text, condition = self.draw_condition(depth - 1)
        values = np.select([condition == 1, condition == 0], [left, right], np.nan)
        return f"({left_text} if {condition_text} else {right_text})", values

    def draw_condition(self, depth):
        kind = self.rng.integers(4 if depth else 1)
        if kind == 0:
            text, values = self.draw_number(depth)
            symbol, compare = self.choose([("<", operator.lt), (">=", operator.ge), ("!=", operator.ne)])
            threshold = self.choose([0, 1, 60])
            return f"({text} {symbol} {threshold})", np.where(np.isnan(values), np.nan, compare(values, threshold))
        left_text, left = self.draw_condition(depth - 1)
        if kind == 1:
            return f"(not {left_text})", 1 - left
        right_text, right = self.draw_condition(depth - 1)
        keyword, decisive_value = ("and", 0) if kind == 2 else ("or", 1)
        is_decided = (left == decisive_value) | (right == decisive_value)
        return f"({left_text} {keyword} {right_text})", np.where(is_decided, decisive_value, (left + right) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_equal_plain_code(plain_and_table, seed):
    plain, table = plain_and_table
    generator = RandomExpressions(plain, seed)
    for _ in range(10):
        for text, expected in generator.draw_number(2), generator.draw_condition(2):
            assert_allclose(table[text], expected, rtol=1e-9, atol=1e-9, err_msg=text)


@pytest.mark.parametrize(("variation", "factor"), [("jes_up", 1.2), ("jes_down", 0.8)])
def test_objects_are_selected_and_sorted_again_in_each_variation(variation, factor):
    events = make_events(2)
    table = build_table(events, ObjectCorrections(shifts={"jes": JetShift(large=0.2)}))
    jets = ak.with_field(events["Jet"], factor * events["Jet"].pt, "pt")
    plain = PlainObjects(events | {"Jet": ak.with_field(jets, factor * jets.mass, "mass")})
    rows = np.arange(0, 200, 3)
    for expression in "sum(jets.pt)", "tagged[1].pt", "mass(tagged[0], tagged[1])", "sum(jets[1:-1].pt)":
        expected = to_floats(PLAIN_CODE[expression](plain))
        assert_allclose(table.apply_variation(variation)[expression], expected, rtol=1e-7)
        assert_allclose(table.take_rows(rows).apply_variation(variation)[expression], expected[rows], rtol=1e-7)


def test_field_precedes_a_column_of_the_same_name_in_an_object_scope():
    events = make_events(3)
    objects = {"jets": {"from": "Jet", "cut": "tag > threshold and pt > MET_pt", "sort_by": "tag"}}
    table = build_table(events, objects=objects, columns={"tag": "jets[0].tag", "threshold": "0.4"})
    jets = events["Jet"]
    assert_allclose(table["tag"], to_floats(ak.max(jets.tag[(jets.tag > 0.4) & (jets.pt > events["MET_pt"])], axis=1)))


def test_columns_of_objects_use_each_other_and_pass_to_subsets():
    events = make_events(4)
    objects = {
        "jets": {"from": "Jet", "cut": "double > 1", "columns": {"double": "2 * score", "score": "tag"}},
        "soft_jets": {"from": "jets", "sort_by": "-double"},
    }
    tags = events["Jet"].tag
    assert_allclose(
        build_table(events, objects=objects)["soft_jets[0].double"], to_floats(ak.min(2 * tags[tags > 0.5], 1))
    )
