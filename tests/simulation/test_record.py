"""The conversion of a generator's record into particles."""

import numpy as np

from higgsjet.simulation.generator import start_pythia
from higgsjet.simulation.record import EventRecord, build_collections


def test_only_visible_particles_are_candidates():
    visible_ids = [22, 211, 130, 2112, -13, 1000015]
    invisible_ids = [12, -16, 1000022, 1000039, 52, 4900111, 5000521]
    pdg_ids = np.array(visible_ids + invisible_ids)
    particle_count = len(pdg_ids)
    record = EventRecord(
        offsets=np.array([0, particle_count]),
        pdg_id=pdg_ids,
        status=np.ones(particle_count),
        p3=np.ones((3, particle_count)),
        mass=np.ones(particle_count),
        is_last_copy=np.ones(particle_count, bool),
    )
    candidates = build_collections(record, start_pythia([], seed=1).particleData, max_eta=5)["PFCands"]
    assert candidates.pdgId.tolist() == [visible_ids]
    assert "d0" not in candidates.fields  # the record has no vertices
