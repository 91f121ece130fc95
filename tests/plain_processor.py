"""What the plain coffea processors share: CMS's corrections, and a loop that repeats a selection for each variation.

They import nothing from higgsjet, whose presets are compared with them.
"""

import warnings
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import awkward as ak
import correctionlib
import hist
import numpy as np
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from coffea.nanoevents.methods import vector

SIGNS = {"up": 1, "down": -1}
MAX_TABLE_ETA = 5.19
"""CMS's jet tables end just above this |η|."""
SUBJET_AREA = 0.5


class QuietSchema(NanoAODSchema):
    """NanoAOD's schema, without warnings about the collections that the toy files lack."""

    warn_missing_crossrefs = False


@cache
def _load_corrections(path):
    return correctionlib.CorrectionSet.from_file(path)


class Correction(NamedTuple):
    """A correction in a correctionlib file."""

    file: str
    name: str

    def evaluate(self, *inputs):
        """Return a value for each object. An input is text, a number, or an array by event or by object."""
        corrections = _load_corrections(self.file)
        correction = corrections[self.name] if self.name in list(corrections) else corrections.compound[self.name]
        objects = next(values for values in inputs if getattr(values, "ndim", 0) == 2)
        flat_inputs = [
            ak.to_numpy(ak.flatten(ak.broadcast_arrays(values, objects)[0])) if isinstance(values, ak.Array) else values
            for values in inputs
        ]
        return ak.unflatten(correction.evaluate(*flat_inputs), ak.num(objects))


def to_double(values):
    return ak.values_astype(values, np.float64)


def clip(values, limit):
    return np.maximum(np.minimum(to_double(values), limit), -limit)


def is_within(values, low, high):
    return (values >= low) & (values <= high)


def build_momenta(objects, scale=1.0, sort=True, **extra_fields):
    """Return `objects` as four-vectors in double precision, with pT and mass scaled, sorted by descending pT."""
    fields = {name: to_double(objects[name]) for name in ("pt", "eta", "phi", "mass")}
    fields |= {"pt": scale * fields["pt"], "mass": scale * fields["mass"]}
    vectors = ak.zip(fields | extra_fields, with_name="PtEtaPhiMLorentzVector", behavior=vector.behavior)
    return vectors[ak.argsort(vectors.pt, ascending=False, stable=True)] if sort else vectors


def has_fired(events, triggers):
    """Return the OR of those `triggers` that the file has."""
    return np.any([ak.to_numpy(events.HLT[name]) for name in triggers if name in events.HLT.fields], axis=0)


def passes_filters(events, filters):
    """Return the AND of those `filters` that the file has."""
    stored = events.Flag.fields if "Flag" in events.fields else []
    return np.all([ak.to_numpy(events.Flag[name]) for name in filters if name in stored], axis=0)


def to_mask(condition):
    """Return `condition` as NumPy booleans, which are false where an object is missing."""
    return ak.to_numpy(ak.fill_none(condition, False, axis=0))


def compute_subjet_mass(events, subjet_scale):
    """Return the mass of each large jet's subjets, scaled by `subjet_scale`, or its stored mass if it has none."""
    subjets = build_momenta(events.SubJet, subjet_scale, sort=False)
    indices = [events.FatJet.subJetIdx1, events.FatJet.subJetIdx2]
    pairs = [subjets[ak.mask(index, index >= 0)] for index in indices]
    x, y, z, t = (sum(ak.fill_none(getattr(subjet, axis), 0) for subjet in pairs) for axis in "xyzt")
    mass = np.sqrt(np.maximum(t**2 - x**2 - y**2 - z**2, 0))
    return ak.where(indices[0] >= 0, mass, to_double(events.FatJet.msoftdrop))


def read_missing_pt(met, suffix=""):
    """Return the missing pT as the complex number x + iy."""
    return np.asarray(met[f"pt{suffix}"], float) * np.exp(1j * np.asarray(met[f"phi{suffix}"], float))


def compute_unclustered_shift(met, direction):
    """Return the change of the missing pT, as x + iy, when the unclustered energy goes up or down."""
    if "MetUnclustEnUpDeltaX" in met.fields:
        shift = np.asarray(met.MetUnclustEnUpDeltaX, float) + 1j * np.asarray(met.MetUnclustEnUpDeltaY, float)
        return SIGNS[direction] * shift
    return read_missing_pt(met, f"Unclustered{direction.title()}") - read_missing_pt(met)


@dataclass
class PlainProcessor(processor.ProcessorABC):
    """Returns {variation: {region: histogram of the soft-drop mass}}, in generator weights.

    A subclass has `describe_jets`, `get_met`, `select_muons` and `select_regions`.
    """

    year: str
    apply_triggers: bool = True
    pt_range: tuple | None = None
    """If set, it replaces each region's range of the candidate's pT."""
    mass_range: tuple = (40, 201)
    rho_range: tuple = (-6, -2.1)
    energy: Correction | None = None
    """A factor on the raw pT of the large and small jets, in place of the stored one."""
    jet_shifts: dict = field(default_factory=dict)
    """The relative uncertainty of each jet-energy source: a number or a `Correction`."""
    unclustered_met: bool = False
    muon_id: Correction | None = None
    """A scale factor for each muon, in the region `top`."""

    def compute_energy_scale(self, events, jets):
        """Return the factor on the stored pT that replaces its correction by `energy`."""
        if not self.energy:
            return ak.ones_like(to_double(jets.pt))
        raw_scale = 1 - to_double(jets.rawFactor)
        area = to_double(jets.area) if "area" in jets.fields else SUBJET_AREA
        density = to_double(events.Rho.fixedGridRhoFastjetAll)
        return raw_scale * self.energy.evaluate(area, clip(jets.eta, MAX_TABLE_ETA), raw_scale * jets.pt, density)

    def compute_shifted_scale(self, jets, nominal_scale, source, direction):
        uncertainty = self.jet_shifts[source]
        if isinstance(uncertainty, Correction):
            uncertainty = uncertainty.evaluate(clip(jets.eta, MAX_TABLE_ETA), nominal_scale * jets.pt)
        return nominal_scale * (1 + SIGNS[direction] * uncertainty)

    def correct_missing_pt(self, events, nominal_scale, scale):
        """Return the missing pT as x + iy, with the Type-1 terms of the stored jets replaced by the scaled jets'."""
        jets = events.Jet
        pt = to_double(jets.pt)
        if "muonSubtrFactor" in jets.fields:
            is_hadronic = to_double(jets.neEmEF) + to_double(jets.chEmEF) < 0.9
            pt = pt * (1 - to_double(jets.muonSubtrFactor)) * is_hadronic
        raw_pt = pt * (1 - to_double(jets.rawFactor))  # PUPPI jets have no pileup correction
        change = (scale * pt - raw_pt) * (nominal_scale * pt > 15) - (pt - raw_pt) * (pt > 15)
        phi = to_double(jets.phi)
        x, y = (ak.to_numpy(ak.sum(change * function(phi), axis=1)) for function in (np.cos, np.sin))
        return read_missing_pt(self.get_met(events)) - (x + 1j * y)

    def iter_variations(self, events):
        """Yield each variation's name, the factors on the large and the small jets, and the missing pT."""
        large_scale = self.compute_energy_scale(events, events.FatJet)
        small_scale = self.compute_energy_scale(events, events.Jet)
        met = self.correct_missing_pt(events, small_scale, small_scale)
        yield "nominal", large_scale, small_scale, met
        for direction in SIGNS:
            for source in self.jet_shifts:
                large = self.compute_shifted_scale(events.FatJet, large_scale, source, direction)
                small = self.compute_shifted_scale(events.Jet, small_scale, source, direction)
                yield f"{source}_{direction}", large, small, self.correct_missing_pt(events, small_scale, small)
            if self.unclustered_met:
                shift = compute_unclustered_shift(self.get_met(events), direction)
                yield f"unclustered_{direction}", large_scale, small_scale, met + shift

    def is_in_fit_range(self, candidate, min_pt):
        rho = 2 * np.log(np.maximum(candidate.msd, 1e-9) / candidate.pt)
        has_pt = is_within(candidate.pt, *self.pt_range or (min_pt, 1200))
        return to_mask(has_pt & is_within(candidate.msd, *self.mass_range) & is_within(rho, *self.rho_range))

    def fill_regions(self, events, candidate, masks, muon_variation="nominal"):
        weights = np.asarray(events.genWeight, float) if "genWeight" in events.fields else np.ones(len(events))
        masses = ak.to_numpy(ak.fill_none(candidate.msd, 0))
        histograms = {}
        for region, mask in masks.items():
            region_weights = weights[mask]
            if self.muon_id and region == "top":
                muons = self.select_muons(events)[mask]
                factors = self.muon_id.evaluate(abs(muons.eta), muons.pt, muon_variation)
                region_weights = region_weights * ak.to_numpy(ak.prod(factors, axis=1))
            histograms[region] = (
                hist.Hist.new.Regular(23, *self.mass_range).Double().fill(masses[mask], weight=region_weights)
            )
        return histograms

    def process(self, events):
        large_fields, small_fields = self.describe_jets(events)
        output = {}
        for name, large_scale, small_scale, met in self.iter_variations(events):
            fat_jets = build_momenta(events.FatJet, large_scale, **large_fields)
            jets = build_momenta(events.Jet, small_scale, **small_fields)
            candidate, masks = self.select_regions(events, fat_jets, jets, met)
            output[name] = self.fill_regions(events, candidate, masks)
            if self.muon_id and name == "nominal":
                for direction in SIGNS:
                    output[f"muon_id_{direction}"] = self.fill_regions(events, candidate, masks, f"syst{direction}")
        return output

    def postprocess(self, accumulator):
        return accumulator

    def run(self, path):
        """Return the output for the file `path`, from coffea's own Runner."""
        executor = processor.IterativeExecutor(status=False, retries=0)
        runner = processor.Runner(executor, schema=QuietSchema, metadata_cache={})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Branch .* already exists")  # the schema warns on CMS's own files
            return runner({"all": {"files": {str(path): "Events"}}}, self)


def compute_vbf_cuts(outside_jets):
    """Return whether the two leading `outside_jets` are a VBF pair, and their mass."""
    leading = ak.firsts(outside_jets)
    subleading = ak.firsts(outside_jets[:, 1:])
    mjj = (leading + subleading).mass
    return to_mask((abs(leading.eta - subleading.eta) > 3.5) & (mjj > 1000)), mjj


def has_top_muon(muons, candidate):
    """Return whether there is exactly one muon, which could fire the trigger and recoils against the candidate."""
    muon = ak.firsts(muons)
    is_opposite = abs(muon.delta_phi(candidate)) > 2 * np.pi / 3
    return to_mask((ak.num(muons) == 1) & (muon.pt > 55) & (abs(muon.eta) < 2.1) & is_opposite)
