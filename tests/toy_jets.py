"""Toy events with chosen jets, and runs of one such sample in the working directory."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import toy
from shard_rows import read_varied_rows

from higgsjet import pipeline

OPEN_SELECTION = {"b_tag": None, "rho": [-20, 20], "max_n2": None}


def build_collection(event_count, **fields):
    """Return a collection from tables with a row for each event, or from one row that all events share."""
    shape = (event_count, np.shape(next(iter(fields.values())))[-1])
    return ak.zip({name: ak.from_regular(np.broadcast_to(values, shape).copy()) for name, values in fields.items()})


def build_dijets(event_count, **fields):
    """Return toy branches with two large jets in each event. `fields` replace or add FatJet fields."""
    defaults = {"eta": [-1.0, 1.0], "phi": [0.0, 3.0], "mass": 90.0, "msoftdrop": 80.0, "rawFactor": 0.0, "n2b1": 0.2}
    return toy.make_events(event_count, 1) | {"FatJet": build_collection(event_count, **defaults | fields)}


def write_eta_table(name, backward, forward):
    """Write a correction with one value for each sign of eta, and return its lookup."""
    variable = {"name": "JetEta", "type": "real"}
    data = {"nodetype": "binning", "input": "JetEta", "edges": [-6.0, 0.0, 6.0], "content": [backward, forward]}
    correction = {
        "name": name,
        "version": 1,
        "inputs": [variable],
        "output": variable,
        "data": data | {"flow": "clamp"},
    }
    Path(f"{name}.json").write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    return {"file": f"{name}.json", "name": name}


def run_sample(branches, columns=(), source=None, until="select", **settings):
    """Run one simulated sample of 1 pb, from `branches` or a path, and return its rows with these `columns`."""
    path = branches if isinstance(branches, str) else toy.write_events("bkg.root", branches)
    if source:
        Path("columns.py").write_text(f"import awkward as ak\nimport numpy as np\n{source}")
        settings["python"] = "columns.py"
    histograms = {f"h{index}": {"column": name, "bins": 1, "range": [0, 1]} for index, name in enumerate(columns)}
    defaults = {"taggers": [], "selection": OPEN_SELECTION, "histograms": histograms}
    config = toy.make_config(toy.make_background_sample(path, 1) | {"sig": None}, **defaults | settings)
    pipeline.run(config, "out", workers=1, until=until)
    return read_varied_rows(config, "bkg")


def get_selected(rows, column, variation=""):
    """Return `column` for the rows that have a weight under `variation`."""
    suffix = f":{variation}" if variation else ""
    values = rows[column + suffix] if column + suffix in rows.fields else rows[column]
    return np.asarray(values[rows[f"correction{suffix}"] != 0])
