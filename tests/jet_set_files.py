"""Writers of labelled jets in the formats of the public machine-learning data sets."""

from collections.abc import Callable
from typing import NamedTuple

import awkward as ak
import numpy as np
import pandas as pd
import uproot

MAX_PARTICLE_COUNT = 200
"""The length to which the padded formats extend each jet."""


def pad_particles(values):
    return ak.to_numpy(ak.fill_none(ak.pad_none(values, MAX_PARTICLE_COUNT, clip=True), 0))


def build_jetclass_columns(jets, labels):
    particles = jets.constituents
    return {
        "part_px": particles.px,
        "part_py": particles.py,
        "part_pz": particles.pz,
        "part_energy": particles.E,
        "part_charge": particles.charge,
        "label_QCD": labels == 0,
        "label_Hbb": labels == 1,
        "label_Hcc": labels == 2,
    }


def write_jetclass_root(path, jets, labels):
    columns = {name: ak.to_packed(ak.Array(values)) for name, values in build_jetclass_columns(jets, labels).items()}
    with uproot.recreate(path) as file:
        file.mktree("tree", {name: values.type.content for name, values in columns.items()}).extend(columns)


def write_jetclass_parquet(path, jets, labels):
    ak.to_parquet(ak.Array(build_jetclass_columns(jets, labels)), path, row_group_size=64)


def build_top_tagging_frame(jets, labels):
    components = {name.upper(): pad_particles(jets.constituents[name]) for name in ("E", "px", "py", "pz")}
    columns = {
        f"{name}_{slot}": values[:, slot] for slot in range(MAX_PARTICLE_COUNT) for name, values in components.items()
    }
    return pd.DataFrame(columns | {"ttv": 0 * labels, "is_signal_new": labels})


def write_top_tagging_table(path, jets, labels):
    build_top_tagging_frame(jets, labels).to_hdf(path, key="table", format="table", complib="blosc", complevel=5)


def write_top_tagging_fixed(path, jets, labels):
    build_top_tagging_frame(jets, labels).to_hdf(path, key="table")


def write_quark_gluon_npz(path, jets, labels):
    particles = jets.constituents
    features = [pad_particles(values) for values in (particles.pt, particles.rapidity, particles.phi, particles.pdgId)]
    np.savez_compressed(path, X=np.stack(features, axis=2), y=labels)


class JetSetFormat(NamedTuple):
    write_file: Callable
    layout_name: str
    signal_label: str
    background_label: str


JET_SET_FORMATS = {
    "a.root": JetSetFormat(write_jetclass_root, "JetClass", "Hbb", "QCD"),
    "a.parquet": JetSetFormat(write_jetclass_parquet, "JetClass", "Hbb", "QCD"),
    "table.h5": JetSetFormat(write_top_tagging_table, "top tagging", "top", "QCD"),
    "fixed.h5": JetSetFormat(write_top_tagging_fixed, "top tagging", "top", "QCD"),
    "a.npz": JetSetFormat(write_quark_gluon_npz, "quark/gluon", "quark", "gluon"),
}
"""By a file name whose suffix selects the reader."""
