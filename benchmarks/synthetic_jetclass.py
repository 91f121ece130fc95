"""Random jets in JetClass's format. The classes differ in their prongs and in their tracks' displacement."""

import awkward as ak
import numpy as np
import uproot

MEAN_PARTICLE_COUNT = 45
"""That of 100 jets of JetClass-II."""
CLASSES = {
    "QCD": (1, 0.0),
    "Hbb": (2, 0.3),
    "Tbqq": (3, 0.15),
    "Hcc": (2, 0.1),
    "Hgg": (2, 0.0),
    "H4q": (4, 0.0),
    "Hqql": (3, 0.0),
    "Zqq": (2, 0.05),
    "Wqq": (2, 0.02),
    "Tbl": (2, 0.15),
}
"""The number of prongs, and the fraction of displaced tracks."""
SPECIES_FRACTIONS = {"ChargedHadron": 0.5, "Photon": 0.36, "NeutralHadron": 0.12, "Electron": 0.01, "Muon": 0.01}
PRONG_DISTANCE = 0.15


def build_jets(class_name, jet_count, seed, mean_particle_count=MEAN_PARTICLE_COUNT):
    """Return the columns of `jet_count` jets of one class. Their particles are in no order."""
    rng = np.random.default_rng([seed, list(CLASSES).index(class_name)])
    prong_count, displaced_fraction = CLASSES[class_name]
    counts = 5 + rng.negative_binomial(8, 8 / (3 + mean_particle_count), jet_count)
    starts = counts.cumsum() - counts
    size = counts.sum()

    def draw_for_jets(low, high):
        return np.repeat(rng.uniform(low, high, jet_count), counts)

    pt = rng.lognormal(0, 1.3, size)
    pt *= draw_for_jets(500, 1000) / np.repeat(np.add.reduceat(pt, starts), counts)
    angles = draw_for_jets(0, 2 * np.pi) + 2 * np.pi * rng.integers(0, prong_count, size) / prong_count
    offsets = draw_for_jets(0, 2 * PRONG_DISTANCE) * (prong_count > 1) * np.exp(1j * angles)
    widths = draw_for_jets(0.05, 0.2)
    eta = draw_for_jets(-2, 2) + offsets.real + rng.normal(0, widths)
    phi = draw_for_jets(-np.pi, np.pi) + offsets.imag + rng.normal(0, widths)
    species = rng.choice(len(SPECIES_FRACTIONS), size, p=list(SPECIES_FRACTIONS.values()))
    flags = {f"is{name}": species == index for index, name in enumerate(SPECIES_FRACTIONS)}
    is_charged = flags["isChargedHadron"] | flags["isElectron"] | flags["isMuon"]
    momenta = {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pt * np.sinh(eta)}
    momenta["energy"] = np.hypot(pt * np.cosh(eta), 0.14)
    particles = momenta | flags | {"charge": is_charged * rng.choice([-1, 1], size)}
    for name in "d0", "dz":
        errors = is_charged * rng.uniform(0.01, 0.06, size)
        displacements = is_charged * (rng.random(size) < displaced_fraction) * rng.normal(0, 0.5, size)
        particles |= {f"{name}val": rng.normal(0, errors) + displacements, f"{name}err": errors}
    columns = {f"part_{name}": ak.unflatten(values.astype(np.float32), counts) for name, values in particles.items()}
    return columns | {f"label_{name}": np.full(jet_count, name == class_name) for name in CLASSES}


def write_jets(path, class_name, jet_count, seed, **options):
    """Write a ROOT file of one class, as JetClass's are."""
    columns = build_jets(class_name, jet_count, seed, **options)
    with uproot.recreate(path, compression=uproot.LZ4(1)) as file:
        types = {name: ak.Array(values).type.content for name, values in columns.items()}
        file.mktree("tree", types, counter_name=lambda _: "jet_nparticles").extend(columns)
