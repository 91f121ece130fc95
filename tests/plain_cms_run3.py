"""CMS's boosted H → bb̄ regions of Run 3 (DAZSLE/hbb-run3) as a plain coffea processor."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
from plain_processor import (
    Correction,
    PlainProcessor,
    build_momenta,
    clip,
    compute_subjet_mass,
    compute_vbf_cuts,
    has_fired,
    has_top_muon,
    is_within,
    passes_filters,
    to_double,
    to_mask,
)

JET_TRIGGERS = {
    "2022": (
        "AK8PFJet250_SoftDropMass40_PFAK8ParticleNetBB0p35",
        "QuadPFJet70_50_40_35_PFBTagParticleNet_2BTagSum0p65",
        "AK8PFJet425_SoftDropMass40",
    ),
    "2023": (
        "AK8PFJet250_SoftDropMass40_PNetBB0p06",
        "PFHT340_QuadPFJet70_50_40_40_PNet2BTagMean0p70",
        "AK8PFJet425_SoftDropMass40",
    ),
    "2024": ("AK8PFJet250_SoftDropMass40_PNetBB0p06", "AK8PFJet425_SoftDropMass30"),
}
"""Those of each calendar year, beside PFJet500 and PFHT1050."""
FILTERS = (
    "goodVertices",
    "globalSuperTightHalo2016Filter",
    "EcalDeadCellTriggerPrimitiveFilter",
    "BadPFMuonFilter",
    "BadPFMuonDzFilter",
    "hfNoisyHitsFilter",
    "eeBadScFilter",
)
B_WORKING_POINTS = {"2022": 0.245, "2022EE": 0.2605, "2023": 0.1917, "2023BPix": 0.1919, "2024": 0.1272}
ENERGY_FRACTIONS = ("chHEF", "neHEF", "chEmEF", "neEmEF", "muEF")


def passes_tight_recipe(jets):
    """Return the tight jet ID of NanoAOD v13 and later."""
    eta = abs(to_double(jets.eta))
    neutral_hadronic = to_double(jets.neHEF)
    neutral_em = to_double(jets.neEmEF)
    has_tracks = (to_double(jets.chHEF) > 0.01) & (jets.chMultiplicity > 0)
    has_two_particles = to_double(jets.chMultiplicity) + jets.neMultiplicity > 1
    return (
        ((eta <= 2.6) & (neutral_hadronic < 0.99) & (neutral_em < 0.9) & has_tracks & has_two_particles)
        | ((eta > 2.6) & (eta <= 2.7) & (neutral_hadronic < 0.9) & (neutral_em < 0.99))
        | ((eta > 2.7) & (eta <= 3) & (neutral_hadronic < 0.99))
        | ((eta > 3) & (jets.neMultiplicity >= 2) & (neutral_em < 0.4))
    )


def passes_corrected_stored_id(jets):
    """Return the tight jet ID of NanoAOD v12, whose stored bit lacks two cuts."""
    eta = abs(to_double(jets.eta))
    is_endcap_noise = (eta > 2.7) & (eta <= 3) & (to_double(jets.neHEF) >= 0.99)
    is_forward_noise = (eta > 3) & (to_double(jets.neEmEF) >= 0.4)
    return ((jets.jetId & 2) == 2) & ~is_endcap_noise & ~is_forward_noise


def passes_lepton_veto(jets):
    return (abs(to_double(jets.eta)) > 2.7) | ((to_double(jets.muEF) < 0.8) & (to_double(jets.chEmEF) < 0.8))


def select_prompt_leptons(leptons):
    scale = ak.where(abs(to_double(leptons.eta)) < 1.479, 1, 2)
    return leptons[(abs(leptons.dz) < 0.1 * scale) & (abs(leptons.dxy) < 0.05 * scale)]


@dataclass
class PlainRun3(PlainProcessor):
    jet_id: Correction | None = None
    """The tight ID of both kinds of jet, for files that have the multiplicities."""
    veto_map: Correction | None = None

    def get_met(self, events):
        return events.PuppiMET

    def passes_tight_id(self, jets):
        if not self.jet_id:
            return passes_tight_recipe(jets)
        charged, neutral = (ak.values_astype(jets[f"{kind}Multiplicity"], int) for kind in ("ch", "ne"))
        fractions = [to_double(jets[name]) for name in ENERGY_FRACTIONS]
        return self.jet_id.evaluate(clip(jets.eta, 4.7), *fractions, charged, neutral, charged + neutral) > 0

    def describe_jets(self, events):
        """Return the fields of the large jets and of the small jets that no variation changes."""
        fat_jets = events.FatJet
        jets = events.Jet
        if "jetId" in jets.fields:
            xbb, xcc, other = (to_double(fat_jets[f"particleNet_{name}"]) for name in ("XbbVsQCD", "XccVsQCD", "QCD"))
            is_large_tight = fat_jets.isTight
            is_small_tight = passes_corrected_stored_id(jets)
        else:
            xbb, xcc, xcs, qcd = (to_double(fat_jets[f"globalParT3_{name}"]) for name in ("Xbb", "Xcc", "Xcs", "QCD"))
            other = xcs + qcd
            is_large_tight = self.passes_tight_id(fat_jets)
            is_small_tight = self.passes_tight_id(jets)
        msd = to_double(fat_jets.msoftdrop)
        if self.energy:
            msd = compute_subjet_mass(events, self.compute_energy_scale(events, events.SubJet))
        with np.errstate(invalid="ignore"):  # a jet that the network skipped has scores of 0, and ranks last
            score = ak.nan_to_num((xbb + xcc) / (xbb + xcc + other), nan=-1)
        large_fields = {"is_identified": is_large_tight, "score": score, "msd": msd}

        b_score = jets.btagUParTAK4B if self.year == "2024" else jets.btagPNetB
        small_fields = {
            "is_identified": is_small_tight & passes_lepton_veto(jets),
            "is_b": to_double(b_score) > B_WORKING_POINTS[self.year],
            "is_electromagnetic": to_double(np.maximum(jets.neEmEF, jets.chEmEF)) > 0.9,
        }
        return large_fields, small_fields

    def select_muons(self, events):
        muons = select_prompt_leptons(events.Muon)
        muons = build_momenta(muons[muons.looseId & (muons.pfRelIso04_all < 0.25)])
        return muons[(muons.pt > 10) & (abs(muons.eta) < 2.4)]

    def has_electron(self, events):
        electrons = select_prompt_leptons(events.Electron)
        is_identified = electrons.mvaNoIso_WP90 & (electrons.pfRelIso03_all < 0.15)
        return to_mask(ak.any(is_identified & (electrons.pt > 10) & (abs(electrons.eta) < 2.5), axis=1))

    def is_clean(self, events, jets, met):
        """Return whether an event passes the filters, the veto of the bad crystal, and the jet veto map."""
        is_clean = passes_filters(events, (*FILTERS, "ecalBadCalibFilter") if self.year == "2024" else FILTERS)
        is_in_crystal = is_within(jets.eta, -0.5, -0.1) & is_within(jets.phi, -2.1, -1.8)
        is_opposite = np.cos(jets.phi - np.angle(met)) < np.cos(2.9)
        has_noise_jet = ak.any((jets.pt > 50) & is_in_crystal & jets.is_electromagnetic & is_opposite, axis=1)
        is_clean &= ~to_mask(is_within(events.run, 362_433, 367_144) & (abs(met) > 100) & has_noise_jet)
        if self.veto_map:
            is_in_map = self.veto_map.evaluate("jetvetomap", clip(jets.eta, 4.7), clip(jets.phi, 3.1415)) > 0
            is_clean &= ~to_mask(ak.any((jets.pt > 15) & jets.is_identified & is_in_map, axis=1))
        return is_clean

    def select_regions(self, events, fat_jets, jets, met):
        """Return each event's candidate, and a mask of the events for each region."""
        fat_jets = fat_jets[(fat_jets.pt > 200) & (abs(fat_jets.eta) < 2.5) & fat_jets.is_identified]
        candidate = ak.firsts(fat_jets[ak.argmax(fat_jets.score, axis=1, keepdims=True)])
        common = self.is_clean(events, jets, met) & self.is_in_fit_range(candidate, 450) & ~self.has_electron(events)

        eta = abs(jets.eta)
        is_noisy = (eta > 2.5) & (eta < 3)
        if self.year != "2024":
            is_noisy = is_noisy | (eta > 3)
        jets = jets[(jets.pt > ak.where(is_noisy, 50, 30)) & (eta < 5) & jets.is_identified][:, :4]
        outside_jets = jets[jets.delta_r(candidate) > 0.8]
        has_b_jet = to_mask(ak.any(outside_jets.is_b, axis=1))
        is_vbf, _ = compute_vbf_cuts(outside_jets)
        muons = self.select_muons(events)

        signal = common & (abs(met) < 140) & to_mask(ak.num(muons) == 0) & ~has_b_jet
        top = common & has_top_muon(muons, candidate) & has_b_jet
        if self.apply_triggers:
            signal &= has_fired(events, (*JET_TRIGGERS[self.year[:4]], "PFJet500", "PFHT1050"))
            top &= has_fired(events, ["Mu50"])
        has_two_fat_jets = to_mask(ak.num(fat_jets) == 2)
        return candidate, {
            "ggf": signal & ~is_vbf & ~has_two_fat_jets,
            "vh": signal & ~is_vbf & has_two_fat_jets,
            "vbf": signal & is_vbf,
            "top": top,
        }
