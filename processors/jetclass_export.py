"""A region's candidates as the columns of a JetClass file."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from higgsjet.analysis.features.jetclass import AXIS_FEATURES, JET_COLUMNS
from higgsjet.analysis.features.raw_constituents import (
    IMPACT_FEATURES,
    JET_AXIS,
    MOMENTUM_FEATURES,
    RAW_CONSTITUENTS,
    SOFT_CONSTITUENTS,
    SPECIES_CODES,
    StoredConstituents,
)
from higgsjet.processors.event_table import EventTable
from higgsjet.processors.layouts.base import LABEL_PREFIX

STORED_COLUMNS = (RAW_CONSTITUENTS, SOFT_CONSTITUENTS, JET_AXIS)
PARTICLE_BRANCHES = (*MOMENTUM_FEATURES, "part_deta", "part_dphi", *IMPACT_FEATURES, "part_charge", *SPECIES_CODES)
JET_BRANCHES = (*AXIS_FEATURES, "jet_sdmass", "jet_nparticles", "jet_tau1", "jet_tau2")


def list_jetclass_fields(processes: Sequence[str], has_tracks: bool) -> list[pa.Field]:
    """Return the fields of the particles, of the jet, and of a flag for each of `processes`."""
    particle_names = [name for name in PARTICLE_BRANCHES if has_tracks or name not in IMPACT_FEATURES]
    return [
        *(pa.field(name, pa.list_(pa.float32())) for name in particle_names),
        *(pa.field(name, pa.float32()) for name in JET_BRANCHES),
        *(pa.field(LABEL_PREFIX + name, pa.bool_()) for name in processes),
    ]


def build_jetclass_arrays(table: EventTable, process: str, fields: Sequence[pa.Field]) -> list[pa.Array]:
    """Return the `fields` of `list_jetclass_fields`, for rows of `process` that have the `STORED_COLUMNS`."""
    particles = StoredConstituents.from_columns(table.rows.columns)
    arrays = []
    for field in fields:
        if field.name in PARTICLE_BRANCHES:
            arrays.append(pa.ListArray.from_arrays(particles.offsets.astype(np.int32), particles[field.name]))
        elif field.name in JET_BRANCHES:
            values = particles.jets[field.name] if field.name in AXIS_FEATURES else table[JET_COLUMNS[field.name]]
            arrays.append(pa.array(np.asarray(values, np.float32)))
        else:
            arrays.append(pa.repeat(field.name == LABEL_PREFIX + process, len(table)))
    return arrays
