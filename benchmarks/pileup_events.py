"""Adding Pythia's minimum-bias collisions to the events of a file, with no pileup removal."""

import awkward as ak
import numpy as np
import pythia8mc
import uproot
from agreement import write_particles

from higgsjet.processors.layouts.base import KINEMATIC_FIELDS

POOL_COLLISION_COUNT = 1000
MAX_ABS_ETA = 5


def generate_minimum_bias(seed):
    """Return the visible particles of `POOL_COLLISION_COUNT` inelastic collisions at 13 TeV."""
    pythia = pythia8mc.Pythia("", False)
    for setting in ("Beams:eCM = 13000", "SoftQCD:inelastic = on", "Print:quiet = on", "Random:setSeed = on"):
        pythia.readString(setting)
    pythia.readString(f"Random:seed = {seed}")
    pythia.init()
    collisions = []
    while len(collisions) < POOL_COLLISION_COUNT:
        if pythia.next():
            visible = [particle for particle in pythia.event if particle.isFinal() and particle.isVisible()]
            rows = [(particle.pT(), particle.eta(), particle.phi(), particle.m()) for particle in visible]
            collisions.append([row for row in rows if abs(row[1]) < MAX_ABS_ETA])
    return ak.zip(dict(zip(KINEMATIC_FIELDS, ak.unzip(ak.Array(collisions)), strict=True)))


def write_pileup_events(input_path, output_path, mean_pileup, event_count, seed):
    """Write the first events of `input_path`, each with a Poisson number of collisions, and return `output_path`."""
    with uproot.open(input_path) as file:
        arrays = file["Events"].arrays([f"PFCands_{name}" for name in KINEMATIC_FIELDS], entry_stop=event_count)
    hard_particles = ak.zip({name: arrays[f"PFCands_{name}"] for name in KINEMATIC_FIELDS})
    rng = np.random.default_rng(seed)
    collision_counts = rng.poisson(mean_pileup, len(arrays))
    collisions = generate_minimum_bias(seed)[rng.integers(POOL_COLLISION_COUNT, size=collision_counts.sum())]
    # Each collision is rotated, so that one that is drawn twice has no coincident particles.
    collisions["phi"] = (collisions.phi + rng.uniform(0, 2 * np.pi, len(collisions))) % (2 * np.pi) - np.pi
    pileup_particles = ak.flatten(ak.unflatten(collisions, collision_counts), axis=2)
    particles = ak.concatenate([hard_particles, pileup_particles], axis=1)
    return write_particles(output_path, ak.to_packed(ak.values_astype(particles, np.float32)))
