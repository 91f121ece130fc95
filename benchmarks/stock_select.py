"""The selections as a plain coffea processor that does not use higgsjet: the baseline of `select` and `score`.

Like higgsjet, it measures only the candidate jet. It builds each paper's images, but no sets for `particles`.
The cuts and image ranges are those of the presets `two-stream` and `lund-bp1`.
"""

import awkward as ak
import fastjet
import hist
import numpy as np
import stock
from coffea import processor
from coffea.nanoevents import BaseSchema

B_HADRONS = (511, 521, 531, 541, 5122, 5132, 5232, 5332)
COMPONENTS = ["px", "py", "pz", "E"]
B_QUARK = 5
MUON = 13
CHARGED_PION = 211
GHOST_SCALE = 1e-18
DOUBLE_B_RADIUS = 0.8
Z_JET_RADIUS = 1.0
SUBJET_RADIUS = 0.2
MIN_SUBJET_PT = 5
RAW_PT_FRACTION = 0.8  # with stored jets, particles are clustered from this fraction of the threshold
IMAGE_PIXELS = 40
LUND_PIXELS = 25


def read_four_vectors(events, collection, **labels):
    """Return a collection as Cartesian four-vectors with the fields `labels`, scaled by any PUPPI weights."""
    weight_branch = f"{collection}_puppiWeight"
    weight = events[weight_branch] if weight_branch in events.fields else 1
    fields = {
        field: ak.values_astype(events[f"{collection}_{field}"], np.float64) for field in ("pt", "eta", "phi", "mass")
    }
    polar = ak.zip(fields | {"pt": fields["pt"] * weight, "mass": fields["mass"] * weight}, with_name="Momentum4D")
    components = {"px": polar.px, "py": polar.py, "pz": polar.pz, "E": polar.E}
    return ak.zip(components | labels, with_name="Momentum4D")[polar.pt > 0]


def drop_labels(particles):
    return ak.with_name(particles[COMPONENTS], "Momentum4D")


def cluster_jets(particles, radius, min_pt):
    """Return the anti-kt jets, hardest first, and their constituents with their labels."""
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, radius)
    sequence = fastjet.ClusterSequence(ak.to_packed(drop_labels(particles)), definition)
    jets = sequence.inclusive_jets(min_pt)
    order = ak.argsort(jets.pt, ascending=False)
    indices = sequence.constituent_index(min_pt)[order]
    constituents = ak.unflatten(particles[ak.flatten(indices, axis=2)], ak.ravel(ak.num(indices, axis=2)), axis=1)
    return jets[order], constituents


def build_images(rows, columns, channels, pixels):
    """Return dense images that sum each of the `channels` at the coordinates `rows` and `columns` in [0, 1)."""
    is_inside = (rows >= 0) & (rows < 1) & (columns >= 0) & (columns < 1)

    def flatten_inside(values):
        return ak.to_numpy(ak.flatten(values[is_inside]))

    image_indices = np.repeat(np.arange(len(rows)), ak.sum(is_inside, axis=1))
    row_indices = (flatten_inside(rows) * pixels).astype(int)
    column_indices = (flatten_inside(columns) * pixels).astype(int)
    cell_indices = (image_indices * pixels + row_indices) * pixels + column_indices
    sums = [np.bincount(cell_indices, flatten_inside(channel), len(rows) * pixels**2) for channel in channels]
    return np.stack(sums, axis=-1).reshape(len(rows), pixels, pixels, -1).astype(np.float32)


def compute_channels(particles):
    """Return each particle's contribution to the charged pT, the neutral pT and the charged multiplicity."""
    return particles.pt * (particles.charge != 0), particles.pt * (particles.charge == 0), 1.0 * (particles.charge != 0)


def build_jet_images(jets, constituents, harder_prongs, softer_prongs):
    angle = np.arctan2(harder_prongs.deltaphi(softer_prongs), harder_prongs.eta - softer_prongs.eta)
    eta = constituents.eta - jets.eta
    phi = constituents.deltaphi(jets)
    along = eta * np.cos(angle) + phi * np.sin(angle)
    across = phi * np.cos(angle) - eta * np.sin(angle)
    width = 2 * DOUBLE_B_RADIUS
    return build_images(along / width + 0.5, across / width + 0.5, compute_channels(constituents), IMAGE_PIXELS)


def build_event_images(particles):
    rows = particles.eta / 10 + 0.5  # |η| < 5
    columns = (particles.phi / (2 * np.pi) + 0.5) % 1
    return build_images(rows, columns, compute_channels(particles), IMAGE_PIXELS)


def build_ghosts(events):
    """Return the B hadrons above 5 GeV, scaled too soft to change a jet."""
    pdg_id = abs(events.GenPart_pdgId)
    truth = read_four_vectors(events, "GenPart", is_b_hadron=sum(pdg_id == hadron_id for hadron_id in B_HADRONS) > 0)
    hadrons = truth[truth.is_b_hadron & (truth.pt > 5)]
    components = {name: GHOST_SCALE * hadrons[name] for name in COMPONENTS}
    return ak.zip(components | {"charge": np.int32(0), "ghost": True}, with_name="Momentum4D")


def select_double_b(events, min_pt, tag_branch):
    """Return the table, weights and images of the candidates of arXiv:1807.10768.

    `tag_branch` names a stored b-tag score. Without one, the tag uses generator-level B hadrons.
    """
    has_full_events = "PFCands_pt" in events.fields
    if tag_branch:
        events = events[ak.any((events.FatJet_pt > min_pt) & (events[tag_branch] > -1), axis=1)]
    if has_full_events:
        particles = read_four_vectors(events, "PFCands", charge=events.PFCands_charge, ghost=False)
    else:
        charge = ak.values_astype(abs(events.PFCand_pdgId) == CHARGED_PION, np.int32)
        particles = read_four_vectors(events, "PFCand", charge=charge, ghost=False)
    if tag_branch:
        jets, constituents = cluster_jets(particles, DOUBLE_B_RADIUS, RAW_PT_FRACTION * min_pt)
    else:
        inputs = ak.concatenate([particles, build_ghosts(events)], axis=1)
        jets, constituents = cluster_jets(inputs, DOUBLE_B_RADIUS, min_pt)

    subjets, subjet_constituents = cluster_jets(ak.flatten(constituents), SUBJET_RADIUS, MIN_SUBJET_PT)
    if not tag_branch:
        subjets = subjets[ak.any(subjet_constituents.ghost, axis=2)]
    subjets = ak.unflatten(subjets, ak.num(jets))
    is_tagged = ak.num(subjets, axis=2) >= 2
    has_candidate = ak.any(is_tagged, axis=1)
    jets, constituents, subjets = (values[is_tagged][has_candidate][:, 0] for values in (jets, constituents, subjets))
    constituents = ak.to_packed(constituents[~constituents.ghost])

    table = stock.measure_jets(jets, drop_labels(constituents), DOUBLE_B_RADIUS)
    rho = 2 * np.log((table.msd + 1e-9) / table.pt)
    passes = (rho > -6) & (rho < -2.1) & (table.n2 <= 0.4)
    images = {"jet_image": build_jet_images(jets[passes], constituents[passes], subjets[passes, 0], subjets[passes, 1])}
    if has_full_events:
        images["event_image"] = build_event_images(particles[has_candidate][passes])
    return table[passes], events.genWeight[has_candidate][passes], images


def is_hardest_of_type(particles, pdg_id):
    max_pt = ak.max(particles.pt[particles.pdgId == pdg_id], axis=1, mask_identity=False)
    return (particles.pdgId == pdg_id) & (particles.pt == max_pt)


def find_track_jets(events, particles, jets):
    """Return the track jets near each event's one large jet, and a mask of those that are near a b quark."""
    tracks = particles[(particles.charge != 0) & (particles.pt > 0.5)]
    track_jets, _ = cluster_jets(tracks, SUBJET_RADIUS, MIN_SUBJET_PT)
    track_jets = track_jets[track_jets.deltaRapidityPhi(jets) < 0.8]
    truth = read_four_vectors(events, "GenPart", pdgId=events.GenPart_pdgId)
    paired_jets, paired_quarks = ak.unzip(ak.cartesian([track_jets, truth[abs(truth.pdgId) == B_QUARK]], nested=True))
    return track_jets, ak.any(paired_jets.deltaRapidityPhi(paired_quarks) < 0.2, axis=2)


def select_z_jet(events, min_pt, _tag_branch):
    """Return the table, weights and Lund images of the candidates of arXiv:2105.03989."""
    particles = read_four_vectors(events, "PFCands", charge=events.PFCands_charge, pdgId=events.PFCands_pdgId)
    is_z_muon = is_hardest_of_type(particles, MUON) | is_hardest_of_type(particles, -MUON)
    has_z = ak.sum(abs(particles[is_z_muon].eta) < 2.5, axis=1) == 2
    events = events[has_z]
    muons = particles[is_z_muon][has_z]
    particles = particles[~is_z_muon][has_z]

    jets, constituents = cluster_jets(particles, Z_JET_RADIUS, min_pt)
    leading_jets = ak.firsts(jets)
    is_isolated = ak.all(muons.deltaRapidityPhi(leading_jets) > Z_JET_RADIUS, axis=1)
    passes = ak.fill_none((leading_jets.mass > 110) & (leading_jets.mass < 140) & is_isolated, False)
    events = events[passes]
    jets = jets[passes][:, 0]
    constituents = constituents[passes][:, 0]

    track_jets, is_tagged = find_track_jets(events, particles[passes], jets)
    has_two_tags = ak.sum(is_tagged, axis=1) >= 2
    prong_a = track_jets[is_tagged][has_two_tags, 0]
    prong_b = track_jets[is_tagged][has_two_tags, 1]
    emission = ak.firsts(track_jets[~is_tagged][has_two_tags])
    table = stock.measure_jets(jets[has_two_tags], ak.to_packed(drop_labels(constituents[has_two_tags])), Z_JET_RADIUS)
    emission_distance2 = emission.deltaRapidityPhi2(prong_a) + emission.deltaRapidityPhi2(prong_b)
    table["ring"] = emission_distance2 / prong_a.deltaRapidityPhi2(prong_b)

    rows = (np.log(table.lund_kt) + 4.5) / 10  # ln kt from −4.5 to 5.5
    columns = (0.25 - np.log(table.lund_delta)) / 7  # ln(1/Δ) from −0.25 to 6.75
    lund_images = build_images(rows, columns, [table.lund_kt], LUND_PIXELS) > 0
    return table, events.genWeight[has_two_tags], {"lund_image": lund_images}


class BaselineProcessor(processor.ProcessorABC):
    """A processor that runs one of the selections above, counts its candidates and fills their soft-drop mass."""

    def __init__(self, select_candidates, min_pt, tag_branch, handle_chunk):
        self.select_candidates = select_candidates
        self.min_pt = min_pt
        self.tag_branch = tag_branch
        self.handle_chunk = handle_chunk

    def process(self, events):
        table, weights, images = self.select_candidates(events, self.min_pt, self.tag_branch)
        self.handle_chunk(table, images)
        histogram = hist.Hist.new.Reg(60, 0, 300).Weight().fill(table.msd, weight=weights)
        return {"candidate_count": len(table), "msd": histogram}


def run_selection(files, select_candidates, min_pt, tag_branch, handle_chunk, chunk_size=2000):
    """Return the number of candidates in `files`. `handle_chunk` is called with each chunk's table and images."""
    executor = processor.IterativeExecutor(status=False)
    runner = processor.Runner(
        executor, schema=BaseSchema, chunksize=chunk_size, metadata_cache={}, processor_compression=None
    )
    fileset = {"sample": {"files": dict.fromkeys(map(str, files), "Events")}}
    output = runner(fileset, BaselineProcessor(select_candidates, min_pt, tag_branch, handle_chunk))
    return output["candidate_count"]
