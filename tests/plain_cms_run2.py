"""CMS's boosted H → bb̄ regions of Run 2 (arXiv:2407.08012; jennetd/hbb-coffea) as a plain coffea processor."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
from plain_processor import (
    Correction,
    PlainProcessor,
    build_momenta,
    compute_subjet_mass,
    compute_vbf_cuts,
    has_fired,
    has_top_muon,
    passes_filters,
    to_double,
    to_mask,
)

REGIONS = ("ggf", "vbf-low", "vbf-high", "top")
TRIGGERS_2016 = (
    "PFHT800",
    "PFHT900",
    "AK8PFJet360_TrimMass30",
    "AK8PFHT700_TrimR0p1PT0p03Mass50",
    "PFHT650_WideJetMJJ950DEtaJJ1p5",
    "PFHT650_WideJetMJJ900DEtaJJ1p5",
    "AK8DiPFJet280_200_TrimMass30_BTagCSV_p20",
    "PFJet450",
)
LATER_TRIGGERS = ("PFHT1050", "AK8PFJet400_TrimMass30", "AK8PFHT800_TrimMass50", "PFJet500", "AK8PFJet500")
JET_TRIGGERS = {
    "2016APV": TRIGGERS_2016,
    "2016": TRIGGERS_2016,
    "2017": (*LATER_TRIGGERS, "AK8PFJet330_PFAK8BTagCSV_p17"),
    "2018": (*LATER_TRIGGERS, "AK8PFJet330_TrimMass30_PFAK8BoostedDoubleB_np4"),
}
FILTERS = (
    "goodVertices",
    "globalSuperTightHalo2016Filter",
    "HBHENoiseFilter",
    "HBHENoiseIsoFilter",
    "EcalDeadCellTriggerPrimitiveFilter",
    "BadPFMuonFilter",
    "BadPFMuonDzFilter",
    "eeBadScFilter",
    "ecalBadCalibFilter",
)
B_WORKING_POINTS = {"2016APV": 0.2598, "2016": 0.2489, "2017": 0.3040, "2018": 0.2783}


def is_identified(jets):
    return jets.jetId >= 2 if "jetId" in jets.fields else ak.ones_like(jets.pt, dtype=bool)


@dataclass
class PlainRun2(PlainProcessor):
    double_b: str = "btagDDBvLV2"
    n2: tuple = ((0.26,),)
    """The cut on N2 is Σ n2[i][j] ρ^i (ln pT)^j."""
    mass_factor: Correction | None = None
    """A factor on the soft-drop mass, as a function of m/pT, ln pT and η."""

    def get_met(self, events):
        return events.MET if "MET" in events.fields else events.PFMET

    def describe_jets(self, events):
        """Return the fields of the large jets and of the small jets that no variation changes."""
        fat_jets = events.FatJet
        msd = compute_subjet_mass(events, 1 - to_double(events.SubJet.rawFactor)) / (1 - to_double(fat_jets.rawFactor))
        if self.mass_factor:
            pt = to_double(fat_jets.pt)
            msd = msd * self.mass_factor.evaluate(msd / pt, np.log(pt), to_double(fat_jets.eta))
        large_fields = {
            "is_identified": is_identified(fat_jets),
            "score": fat_jets[self.double_b],
            "msd": msd,
            "n2": to_double(fat_jets.n2b1),
        }
        jets = events.Jet
        is_from_pileup = jets.puId == 0 if "puId" in jets.fields else False
        small_fields = {
            "is_identified": is_identified(jets) & np.logical_not(is_from_pileup),
            "is_b": to_double(jets.btagDeepFlavB) > B_WORKING_POINTS[self.year],
        }
        return large_fields, small_fields

    def select_muons(self, events):
        muons = build_momenta(events.Muon[events.Muon.looseId & (events.Muon.pfRelIso04_all < 0.25)])
        return muons[(muons.pt > 10) & (abs(muons.eta) < 2.4)]

    def has_electron_or_tau(self, events, muons):
        electrons = build_momenta(events.Electron[events.Electron.cutBased >= 2])
        electrons = electrons[(electrons.pt > 10) & (abs(electrons.eta) < 2.5)]
        tau_id = "idDeepTau2017v2p1VSjet" if "idDeepTau2017v2p1VSjet" in events.Tau.fields else "idDeepTau2018v2p5VSjet"
        taus = build_momenta(events.Tau[(events.Tau[tau_id] > 0) & (events.Tau.rawIso < 5)])
        taus = taus[(taus.pt > 20) & (abs(taus.eta) < 2.3)]
        is_apart = ak.all(taus.metric_table(muons) > 0.4, axis=2) & ak.all(taus.metric_table(electrons) > 0.4, axis=2)
        return to_mask((ak.num(electrons) > 0) | ak.any(is_apart, axis=1))

    def passes_n2(self, candidate):
        rho = 2 * np.log(np.maximum(candidate.msd, 1e-9) / candidate.pt)
        threshold = sum(
            coefficient * rho**i * np.log(candidate.pt) ** j
            for i, row in enumerate(self.n2)
            for j, coefficient in enumerate(row)
        )
        return to_mask((candidate.n2 > 0) & (candidate.n2 <= threshold))

    def select_regions(self, events, fat_jets, jets, met):
        """Return each event's candidate, and a mask of the events for each region."""
        fat_jets = fat_jets[(fat_jets.pt > 200) & (abs(fat_jets.eta) < 2.5) & fat_jets.is_identified][:, :2]
        candidate = ak.firsts(fat_jets[ak.argmax(fat_jets.score, axis=1, keepdims=True)])

        jets = jets[(jets.pt > 30) & (abs(jets.eta) < 5) & jets.is_identified]
        if self.year == "2017":
            jets = jets[(jets.pt > 50) | (abs(jets.eta) < 2.65) | (abs(jets.eta) > 3.139)]
        jets = jets[:, :4]
        b_delta_phi = abs(jets[jets.is_b & (abs(jets.eta) < 2.5)].delta_phi(candidate))
        is_vbf, mjj = compute_vbf_cuts(jets[jets.delta_r(candidate) > 0.8])
        muons = self.select_muons(events)

        common = passes_filters(events, FILTERS) & self.passes_n2(candidate) & ~self.has_electron_or_tau(events, muons)
        signal = common & self.is_in_fit_range(candidate, 450) & (abs(met) < 140) & to_mask(ak.num(muons) == 0)
        signal &= ~to_mask(ak.any(b_delta_phi > np.pi / 2, axis=1))
        top = common & self.is_in_fit_range(candidate, 400) & has_top_muon(muons, candidate)
        top &= to_mask(ak.any(b_delta_phi > 0.8, axis=1))
        if self.apply_triggers:
            signal &= has_fired(events, JET_TRIGGERS[self.year])
            top &= has_fired(events, ("Mu50", "TkMu50") if "2016" in self.year else ("Mu50", "OldMu100", "TkMu100"))
        return candidate, {
            "ggf": signal & ~is_vbf,
            "vbf-low": signal & is_vbf & to_mask(mjj < 2000),
            "vbf-high": signal & is_vbf & to_mask(mjj >= 2000),
            "top": top,
        }
