"""Random events with jets and muons, and their event table for any definitions."""

import awkward as ak
import numpy as np

from higgsjet.processors.branch_table import convert_arrays
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.event_model import EventModel
from higgsjet.processors.event_table import EventRows, EventTable, TableSettings
from higgsjet.processors.expressions.settings import Definitions, ObjectConfig

OBJECTS = {
    "muons": {"from": "Muon", "cut": "pt > 30 and looseId"},
    "jets": {"from": "Jet", "cut": "pt > 40 and abs(eta) < 2", "clean": {"muons": 1.0}},
    "tagged": {"from": "jets[:3]", "sort_by": "tag"},
}


def make_collection(rng, event_count, mean_count, min_pt=10.0, mean_pt=60.0):
    """Return objects in descending order of pT. Some events have none."""
    counts = rng.poisson(mean_count, event_count)
    size = counts.sum()
    fields = {
        "pt": min_pt + rng.exponential(mean_pt, size),
        "eta": rng.uniform(-3, 3, size),
        "phi": rng.uniform(-np.pi, np.pi, size),
        "mass": rng.uniform(0, 20, size),
        "tag": rng.uniform(0, 1, size),
        "looseId": rng.random(size) < 0.8,
        "jetId": rng.integers(0, 8, size),
    }
    objects = ak.unflatten(ak.zip(fields), counts)
    return ak.to_packed(objects[ak.argsort(objects.pt, ascending=False)])


def make_events(seed, event_count=200):
    """Return a mapping of collections and flat branches."""
    rng = np.random.default_rng(seed)
    events = {"Jet": make_collection(rng, event_count, 4), "Muon": make_collection(rng, event_count, 1)}
    jet_indices = rng.integers(-1, 6, ak.count(events["Muon"].pt))
    events["Muon"]["jetIdx"] = ak.unflatten(jet_indices, ak.num(events["Muon"]))
    events["PSWeight"] = ak.unflatten(rng.uniform(0.5, 1.5, 2 * event_count), 2)
    return events | {"MET_pt": rng.exponential(50, event_count), "MET_phi": rng.uniform(-np.pi, np.pi, event_count)}


def build_definitions(objects=OBJECTS, **entries):
    return Definitions({name: ObjectConfig.model_validate(entry) for name, entry in objects.items()}, **entries)


def build_table(events, corrections=None, **definitions):
    """Return the table of `events` under all variations of `corrections`."""
    arrays = {}
    for name, values in events.items():
        values = ak.Array(values)
        arrays |= {f"{name}_{field}": values[field] for field in values.fields} or {name: values}
    event_count = len(events["MET_pt"])
    columns = {"identity": np.arange(event_count, dtype=np.uint64), "genWeight": np.ones(event_count)}
    rows = EventRows(columns, convert_arrays(arrays), CandidateSource.STORED, False, event_count)
    model = EventModel(definitions=build_definitions(**definitions), corrections=corrections or ObjectCorrections())
    return EventTable(rows, TableSettings(model, [Variation(), *model.corrections.variations]))
