"""Toy NanoAOD in the layout of v9, which fills every region of the `cms` preset. It imports nothing from higgsjet."""

import awkward as ak
import numpy as np
import uproot

FLAG_RATES = {"HLT_PFJet500": 0.7, "HLT_AK8PFJet400_TrimMass30": 0.6, "HLT_Mu50": 0.85, "Flag_goodVertices": 0.97}
"""The fraction of toy events that pass each trigger and filter."""
RARE_TRIGGERS = (
    "HLT_PFHT1050",
    "HLT_AK8PFJet500",
    "HLT_AK8PFHT800_TrimMass50",
    "HLT_AK8PFJet330_PFAK8BTagCSV_p17",
    "HLT_AK8PFJet330_TrimMass30_PFAK8BoostedDoubleB_np4",
    "HLT_PFJet450",
    "HLT_TkMu50",
    "HLT_OldMu100",
    "HLT_TkMu100",
)
NOISE_FILTERS = (
    "Flag_globalSuperTightHalo2016Filter",
    "Flag_HBHENoiseFilter",
    "Flag_HBHENoiseIsoFilter",
    "Flag_EcalDeadCellTriggerPrimitiveFilter",
    "Flag_BadPFMuonFilter",
    "Flag_BadPFMuonDzFilter",
    "Flag_eeBadScFilter",
    "Flag_ecalBadCalibFilter",
)
NANOAOD_DTYPES = {"f": np.float32, "i": np.int32, "b": bool}


def add_fields(collection, **flat_fields):
    """Return `collection` with further or replaced fields, each given as a flat array. Floats get 32 bits."""
    counts = ak.num(collection)
    for name, values in flat_fields.items():
        stored = values.astype("f4") if values.dtype.kind == "f" else values
        collection = ak.with_field(collection, ak.unflatten(stored, counts), name)
    return collection


def flatten_field(collection, name):
    return ak.to_numpy(ak.flatten(collection[name]))


def draw_flag_branches(rng, event_count, names, rate):
    """Return a boolean branch for each of `names`, which is true in the fraction `rate` of the events."""
    return {name: rng.random(event_count) < rate for name in names}


def draw_subjets(fat_jets, rng):
    """Return the branches FatJet and SubJet, with two subjets of about the soft-drop mass for each jet that has one."""
    has_subjets = flatten_field(fat_jets, "msoftdrop") > 0
    pt, eta, phi, msd, raw_factor = (
        flatten_field(fat_jets, name)[has_subjets, None] for name in ("pt", "eta", "phi", "msoftdrop", "rawFactor")
    )
    softer_fraction = rng.uniform(0.25, 0.5, pt.shape)
    fractions = np.hstack([1 - softer_fraction, softer_fraction])
    delta_r = msd / pt / np.sqrt(softer_fraction * (1 - softer_fraction))
    distances = delta_r * (1 - fractions) * [1, -1]
    angle = rng.uniform(-np.pi, np.pi, pt.shape)
    fields = {
        "pt": pt * fractions,
        "eta": eta + distances * np.cos(angle),
        "phi": wrap_angle(phi + distances * np.sin(angle)),
        "mass": 0.05 * msd * fractions,
        "rawFactor": raw_factor + rng.normal(0, 0.01, fractions.shape),
    }
    flat_subjets = ak.zip({name: values.ravel().astype("f4") for name, values in fields.items()})
    subjet_counts = 2 * ak.to_numpy(ak.sum(fat_jets.msoftdrop > 0, axis=1))
    event_starts = np.repeat(np.cumsum(subjet_counts) - subjet_counts, ak.num(fat_jets))
    first_index = 2 * (np.cumsum(has_subjets) - 1) - event_starts
    indices = {f"subJetIdx{n + 1}": np.where(has_subjets, first_index + n, -1).astype("i4") for n in range(2)}
    return {"FatJet": add_fields(fat_jets, **indices), "SubJet": ak.unflatten(flat_subjets, subjet_counts)}


def wrap_angle(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _draw_further_branches(branches, rng):
    """Return the subjets, the pileup ID, the taus' isolation, the unclustered energy, and the rarer flags."""
    event_count = len(branches["event"])
    pileup_id = rng.choice([0, 4, 6, 7], ak.sum(ak.num(branches["Jet"])), p=[0.06, 0.04, 0.1, 0.8])
    return {
        **draw_subjets(branches["FatJet"], rng),
        "Jet": add_fields(branches["Jet"], puId=pileup_id.astype("i4")),
        "Tau": add_fields(branches["Tau"], rawIso=rng.exponential(4, ak.sum(ak.num(branches["Tau"])))),
        "MET_MetUnclustEnUpDeltaX": rng.normal(0, 10, event_count).astype("f4"),
        "MET_MetUnclustEnUpDeltaY": rng.normal(0, 10, event_count).astype("f4"),
        **draw_flag_branches(rng, event_count, RARE_TRIGGERS, 0.15),
        **draw_flag_branches(rng, event_count, NOISE_FILTERS, 0.996),
    }


def _build_collection(is_present, **fields):
    """Return a pT-sorted collection, from tables with a row for each event and a column for each possible object."""
    order = np.argsort(-fields["pt"], axis=1)
    fields["phi"] = wrap_angle(fields["phi"])
    is_present = np.take_along_axis(is_present, order, 1)
    flat_fields = {}
    for name, values in fields.items():
        table = np.take_along_axis(np.broadcast_to(values, order.shape), order, 1)
        flat_fields[name] = table[is_present].astype(NANOAOD_DTYPES[table.dtype.kind])
    return ak.unflatten(ak.zip(flat_fields), is_present.sum(1))


class _ToyGenerator:
    """Draws the collections of toy events. Tests pin its numbers, so the order of the draws must not change."""

    def __init__(self, event_count, seed):
        self.event_count = event_count
        self.rng = np.random.default_rng(seed)
        topology = self.rng.choice(3, (event_count, 1), p=[0.3, 0.4, 0.3])
        self.is_vbf = topology == 1
        self.is_top = topology == 2
        self.candidate_phi = self.rng.uniform(-np.pi, np.pi, (event_count, 1))

    def draw_flags(self, *probabilities):
        """Return a boolean table with a row for each event and a column for each probability."""
        return self.rng.random((self.event_count, len(probabilities))) < np.array(probabilities)

    def draw_jets(self, probabilities, fields, radius):
        """Return a jet collection with `fields`, in which each jet is present with its entry in `probabilities`."""
        is_present = self.draw_flags(*probabilities)
        jet_id = self.rng.choice([0, 2, 6], is_present.shape, p=[0.05, 0.1, 0.85])
        raw_factor = self.rng.uniform(0, 0.1, is_present.shape)
        return _build_collection(is_present, **fields, jetId=jet_id, rawFactor=raw_factor, area=np.pi * radius**2)

    def draw_large_jet_fields(self):
        """Return tables for three large jets, of which the first is the candidate."""
        rng = self.rng
        shape = (self.event_count, 3)
        msd = np.where(rng.random(shape) < 0.3, rng.normal(125, 10, shape), 25 + rng.exponential(70, shape))
        return {
            "pt": np.array([380, 170, 170]) + rng.exponential([220, 180, 150], shape),
            "eta": rng.normal(0, 1.2, shape),
            "phi": self.candidate_phi + np.array([0, np.pi, 2]) + rng.normal(0, 0.2, shape),
            "mass": msd + rng.exponential(15, shape),
            "msoftdrop": np.where(rng.random(shape) < 0.02, -1, msd),
            "btagDDBvLV2": rng.random(shape) ** [0.4, 2, 1],
            "n2b1": np.where(rng.random(shape) < 0.02, -1, rng.normal(0.22, 0.05, shape)),
            "tau1": rng.uniform(0.1, 0.4, shape),
            "tau2": rng.uniform(0.02, 0.1, shape),
        }

    def draw_small_jet_fields(self, large_jets):
        """Return tables for six small jets: the candidate's own, two possible VBF jets, and a possible b from a top."""
        rng = self.rng
        count = self.event_count
        shape = (count, 6)
        pt = 15 + rng.exponential([0, 130, 110, 70, 20, 20], shape) + np.eye(6)[0] * 0.8 * large_jets["pt"][:, :1]
        eta = rng.normal(0, 1.6, shape)
        eta[:, 0] = large_jets["eta"][:, 0] + rng.normal(0, 0.1, count)
        eta[:, 1:3] = np.where(self.is_vbf, rng.normal([2.6, -2.6], 1, (count, 2)), eta[:, 1:3])
        first_phi = large_jets["phi"][:, :1] + rng.normal(0, 0.1, (count, 1))
        phi = np.hstack([first_phi, rng.uniform(-np.pi, np.pi, (count, 5))])
        is_b = self.draw_flags(0.5, 0.05, 0.05, 0.05, 0.05, 0.05)
        is_b |= self.is_top & self.draw_flags(0, 0.4, 0, 0.8, 0, 0)
        b_score = np.where(is_b, rng.random(shape) ** 0.3, 0.32 * rng.random(shape) ** 3)
        return {"pt": pt, "eta": eta, "phi": phi, "mass": pt * rng.uniform(0.05, 0.2, shape), "btagDeepFlavB": b_score}

    def _draw_lepton_collection(self, is_present, phi, mass, **fields):
        shape = is_present.shape
        defaults = {"pt": 5 + self.rng.exponential(80, shape), "eta": self.rng.normal(0, 1.3, shape)}
        fields = defaults | {"phi": phi, "mass": mass} | fields
        return _build_collection(is_present, **fields, charge=self.rng.choice([-1, 1], shape))

    def draw_leptons(self):
        """Return the Muon, Electron and Tau collections. Half of the taus overlap a muon or an electron."""
        rng = self.rng
        shape = (self.event_count, 2)
        phi = self.candidate_phi + np.pi + rng.normal(0, 0.7, shape)
        eta = rng.normal(0, 1.3, shape)

        muon_id = {"looseId": self.draw_flags(0.95, 0.7), "pfRelIso04_all": rng.exponential(0.1, shape)}
        has_muon = (self.is_top & self.draw_flags(0.95, 0)) | self.draw_flags(0.05, 0.08)
        muons = self._draw_lepton_collection(has_muon, phi, 0.106, eta=eta, **muon_id)

        has_electron = self.draw_flags(0.04, 0.04)
        cut_based = rng.integers(0, 5, shape)
        electrons = self._draw_lepton_collection(has_electron, phi[:, ::-1], 0.0, eta=eta[:, ::-1], cutBased=cut_based)

        tau_id = rng.choice([0, 1, 3, 7, 255], shape)
        has_tau = self.draw_flags(0.15, 0.05)
        tau_phi = phi + rng.normal(0, 0.25, shape)
        tau_eta = eta + rng.normal(0, 0.25, shape)
        taus = self._draw_lepton_collection(has_tau, tau_phi, 1.0, eta=tau_eta, idDeepTau2017v2p1VSjet=tau_id)
        return {"Muon": muons, "Electron": electrons, "Tau": taus}

    def draw_event_branches(self):
        """Return the missing pT, the pileup density, and the trigger and filter flags."""
        branches = {
            "MET_pt": self.rng.exponential(60, self.event_count).astype("f4"),
            "MET_phi": self.rng.uniform(-np.pi, np.pi, self.event_count).astype("f4"),
            "fixedGridRhoFastjetAll": self.rng.uniform(5, 40, self.event_count).astype("f4"),
        }
        return branches | {name: self.rng.random(self.event_count) < rate for name, rate in FLAG_RATES.items()}

    def draw_generated_jets(self, jets):
        """Return a generator-level jet for each of `jets`, and its index, which is -1 for a poor match."""
        pt_ratio = ak.unflatten(self.rng.normal(1, 0.08, ak.count(jets.pt)).astype("f4"), ak.num(jets))
        generated_jets = ak.with_field(jets[["eta", "phi", "mass"]], jets.pt * pt_ratio, "pt")
        indices = ak.values_astype(ak.local_index(jets), np.int32)
        return generated_jets, ak.values_astype(ak.where(pt_ratio > 0.88, indices, -1), np.int32)

    def draw_truth(self, large_jets):
        """Return GenPart: a Higgs or Z boson, usually along the first large jet, and its two quarks."""
        rng = self.rng
        count = self.event_count
        boson_id = rng.choice([23, 25], (count, 1))
        quark_id = rng.choice([1, 4, 5], (count, 1))
        return _build_collection(
            np.ones((count, 3), bool),
            pt=large_jets["pt"][:, :1] * rng.normal(1, 0.1, (count, 1)) * [1, 0.6, 0.4],
            eta=large_jets["eta"][:, :1] + rng.normal(0, 0.15, (count, 3)),
            mass=np.where(boson_id == 25, 125, 91.2) * [1, 0, 0],
            phi=large_jets["phi"][:, :1] + np.pi * self.draw_flags(0.2) + rng.normal(0, 0.15, (count, 3)),
            pdgId=np.hstack([boson_id, quark_id, -quark_id]),
            status=np.array([62, 23, 23]),
            statusFlags=1 << 13 | 1 << 8 | 1,  # isLastCopy, fromHardProcess and isPrompt
            genPartIdxMother=np.array([-1, 0, 0]),
        )

    def draw_weight_branches(self):
        """Return the generator weight, the true pileup, and the scale and PDF weights."""
        rng = self.rng
        count = self.event_count
        generator_weight = rng.uniform(0.5, 1.5, count) * rng.choice([1, -1], count, p=[0.95, 0.05])
        pileup = rng.uniform(5, 60, count)
        scale_exponents = np.add.outer([1, 0, -1], [0.4, 0, -0.4]).ravel()
        scale_weights = np.exp(rng.uniform(0.05, 0.2, (count, 1)) * scale_exponents)
        pdf_weights = 1 + rng.normal(0, 0.01, (count, 11)) * (np.arange(11) > 0) + 0.004 * np.arange(11)
        return {
            "genWeight": generator_weight.astype("f4"),
            "Pileup_nTrueInt": pileup.astype("f4"),
            "LHEScaleWeight": ak.from_regular(scale_weights.astype("f4")),
            "LHEPdfWeight": ak.from_regular(pdf_weights.astype("f4")),
        }


def make_toy_events(event_count, seed, data=False, run=1, first_event=1):
    """Return NanoAOD branches of events like ggF, VBF or top pairs, with some on each side of every cut."""
    generator = _ToyGenerator(event_count, seed)
    event_numbers = first_event + np.arange(event_count, dtype=np.uint64)
    branches = {
        "run": np.full(event_count, run, np.uint32),
        "luminosityBlock": (1 + event_numbers % 10).astype(np.uint32),
        "event": event_numbers,
    }
    large_jets = generator.draw_large_jet_fields()
    branches["FatJet"] = generator.draw_jets([0.98, 0.6, 0.2], large_jets, radius=0.8)
    small_jets = generator.draw_small_jet_fields(large_jets)
    branches["Jet"] = generator.draw_jets([0.98, 0.95, 0.9, 0.8, 0.5, 0.3], small_jets, radius=0.4)
    branches |= generator.draw_leptons()
    branches |= generator.draw_event_branches()
    # These have a random stream of their own, so that the pinned draws do not depend on them.
    branches |= _draw_further_branches(branches, np.random.default_rng([seed, 1]))
    if data:
        return branches

    for name, generated_name, index_field in ("Jet", "GenJet", "genJetIdx"), ("FatJet", "GenJetAK8", "genJetAK8Idx"):
        generated_jets, indices = generator.draw_generated_jets(branches[name])
        branches[generated_name] = generated_jets
        branches[name] = ak.with_field(branches[name], indices, index_field)
    branches["GenPart"] = generator.draw_truth(large_jets)
    return branches | generator.draw_weight_branches()


def write_branches(path, events):
    """Write the branches `events`, with the sums of weights in Runs for simulation, and return the path as a string."""
    event_count = len(events["event"])
    runs = {"run": events["run"][:1]}
    if "genWeight" in events:
        weights = events["genWeight"].astype(float)
        runs |= {"genEventCount": [event_count], "genEventSumw": [weights.sum()], "genEventSumw2": [weights @ weights]}
        for name in "LHEScale", "LHEPdf":
            runs[f"{name}Sumw"] = [(weights @ ak.to_numpy(events[f"{name}Weight"]) / weights.sum()).tolist()]
    with uproot.recreate(path) as file:
        for tree_name, branches in ("Events", events), ("Runs", runs):
            arrays = {name: ak.to_packed(ak.Array(array)) for name, array in branches.items()}
            file.mktree(tree_name, {name: array.type.content for name, array in arrays.items()}).extend(arrays)
    return str(path)


def write_toy_events(path, event_count, seed, **options):
    """Write `make_toy_events`, and return the path as a string."""
    return write_branches(path, make_toy_events(event_count, seed, **options))
