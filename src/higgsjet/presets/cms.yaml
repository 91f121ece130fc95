# CMS's search for boosted H → bb̄ in gluon fusion and VBF (arXiv:2407.08012). docs/cms.md says how to give it your files.
events: 1000
eras:
  "2016APV":
    luminosity: 19.5
    columns: {b_working_point: 0.2598}
    cuts:
      triggers: &triggers_2016
        - HLT_PFHT800
        - HLT_PFHT900
        - HLT_PFJet450
        - HLT_AK8PFJet360_TrimMass30
        - HLT_AK8PFHT700_TrimR0p1PT0p03Mass50
        - HLT_PFHT650_WideJetMJJ900DEtaJJ1p5
        - HLT_PFHT650_WideJetMJJ950DEtaJJ1p5
        - HLT_AK8DiPFJet280_200_TrimMass30_BTagCSV_p20
  "2016":
    luminosity: 16.8
    columns: {b_working_point: 0.2489}
    cuts: {triggers: *triggers_2016}
  "2017":
    luminosity: 41.5
    columns: {b_working_point: 0.3040, endcap_min_pt: 50}
    cuts:
      triggers:
        - HLT_PFHT1050
        - HLT_PFJet500
        - HLT_AK8PFJet500
        - HLT_AK8PFJet400_TrimMass30
        - HLT_AK8PFHT800_TrimMass50
        - HLT_AK8PFJet330_PFAK8BTagCSV_p17
  "2018":
    luminosity: 59.8
    columns: {b_working_point: 0.2783}
    cuts:
      triggers:
        - HLT_PFHT1050
        - HLT_PFJet500
        - HLT_AK8PFJet500
        - HLT_AK8PFJet400_TrimMass30
        - HLT_AK8PFHT800_TrimMass50
        - HLT_AK8PFJet330_TrimMass30_PFAK8BoostedDoubleB_np4
processes:
  ggf: {role: signal, label: ggF}
  vbf: {role: signal, label: VBF}
  vh: {role: minor, label: VH}
  tth: {role: minor, label: tt̄H}
  qcd: {role: background, label: QCD}
  tt: {role: minor, label: tt̄}
  w:
    role: minor
    label: W, unmatched
    split:
      w-qq: {label: W → qq̄, windows: {gen_boson_dr: [null, 0.8]}}
  z:
    role: minor
    label: Z, unmatched
    split:
      z-bb: {label: Z → bb̄, windows: {gen_boson_dr: [null, 0.8], gen_b_quarks: [2, null]}}
      z-qq: {label: Z → qq̄, windows: {gen_boson_dr: [null, 0.8]}}
  jetht: {role: data}
  muon: {role: data}
samples:
  ggf-2016APV: {process: ggf, era: "2016APV", generator: ggh-bb, share: 0.4}
  ggf-2016: {process: ggf, era: "2016", generator: ggh-bb, share: 0.4}
  ggf-2017: {process: ggf, era: "2017", generator: ggh-bb, share: 0.4}
  ggf-2018: {process: ggf, era: "2018", generator: ggh-bb, share: 0.4}
  vbf-2016APV: {process: vbf, era: "2016APV", generator: vbf-bb, share: 0.08}
  vbf-2016: {process: vbf, era: "2016", generator: vbf-bb, share: 0.08}
  vbf-2017: {process: vbf, era: "2017", generator: vbf-bb, share: 0.08}
  vbf-2018: {process: vbf, era: "2018", generator: vbf-bb, share: 0.08}
  vh-2016APV: {process: vh, era: "2016APV", generator: vh-bb, share: 0.08}
  vh-2016: {process: vh, era: "2016", generator: vh-bb, share: 0.08}
  vh-2017: {process: vh, era: "2017", generator: vh-bb, share: 0.08}
  vh-2018: {process: vh, era: "2018", generator: vh-bb, share: 0.08}
  tth-2016APV: {process: tth, era: "2016APV", generator: tth-bb, share: 0.08}
  tth-2016: {process: tth, era: "2016", generator: tth-bb, share: 0.08}
  tth-2017: {process: tth, era: "2017", generator: tth-bb, share: 0.08}
  tth-2018: {process: tth, era: "2018", generator: tth-bb, share: 0.08}
  qcd-2016APV: {process: qcd, era: "2016APV", generator: qcd, share: 0.6}
  qcd-2016: {process: qcd, era: "2016", generator: qcd, share: 0.6}
  qcd-2017: {process: qcd, era: "2017", generator: qcd, share: 0.6}
  qcd-2018: {process: qcd, era: "2018", generator: qcd, share: 0.6}
  tt-2016APV: {process: tt, era: "2016APV", generator: tt, share: 0.12}
  tt-2016: {process: tt, era: "2016", generator: tt, share: 0.12}
  tt-2017: {process: tt, era: "2017", generator: tt, share: 0.12}
  tt-2018: {process: tt, era: "2018", generator: tt, share: 0.12}
  w-2016APV: {process: w, era: "2016APV", generator: w-qq, share: 0.04}
  w-2016: {process: w, era: "2016", generator: w-qq, share: 0.04}
  w-2017: {process: w, era: "2017", generator: w-qq, share: 0.04}
  w-2018: {process: w, era: "2018", generator: w-qq, share: 0.04}
  z-2016APV: {process: z, era: "2016APV", generator: z-qq, share: 0.08}
  z-2016: {process: z, era: "2016", generator: z-qq, share: 0.08}
  z-2017: {process: z, era: "2017", generator: z-qq, share: 0.08}
  z-2018: {process: z, era: "2018", generator: z-qq, share: 0.08}
simulation: {nanoaod: true}
taggers: [FatJet_btagDDBvLV2]
k_fold: true
selection:
  jets: {min_pt: 400}
  rho: [-6, -2.1]
  b_tag: null
  particles: false
  max_n2: null
cuts:
  filters:
    - Flag_goodVertices
    - Flag_globalSuperTightHalo2016Filter
    - Flag_HBHENoiseFilter
    - Flag_HBHENoiseIsoFilter
    - Flag_EcalDeadCellTriggerPrimitiveFilter
    - Flag_BadPFMuonFilter
    - Flag_eeBadScFilter
    - Flag_ecalBadCalibFilter
  # NanoAOD has the ninth filter from v9.
  expressions: [Flag_BadPFMuonDzFilter if has(Flag_BadPFMuonDzFilter) else True]
corrections:
  # The soft-drop mass is that of the raw subjets, times the large jet's stored energy correction.
  subjets: {mass_factor: 1 / (1 - rawFactor)}
objects:
  # NanoAOD v15 has neither jetId nor puId.
  fatjets:
    from: FatJet
    cut: pt > 200 and abs(eta) < 2.5 and (jetId >= 2 if has(jetId) else True)
  ranked_fatjets: {from: "fatjets[:2]", sort_by: btagDDBvLV2}
  jets:
    from: Jet
    cut: >-
      pt > 30 and abs(eta) < 5
      and (jetId >= 2 if has(jetId) else True)
      and (puId > 0 if has(puId) else True)
      and (pt > endcap_min_pt or abs(eta) < 2.65 or abs(eta) > 3.139)
  b_jets: {from: "jets[:4]", cut: btagDeepFlavB > b_working_point and abs(eta) < 2.5}
  outside_jets: {from: "jets[:4]", clean: {higgs: 0.8}}
  muons: {from: Muon, cut: pt > 10 and abs(eta) < 2.4 and looseId and pfRelIso04_all < 0.25}
  electrons: {from: Electron, cut: pt > 10 and abs(eta) < 2.5 and cutBased >= 2}
  taus:
    from: Tau
    cut: >-
      pt > 20 and abs(eta) < 2.3 and rawIso < 5
      and (idDeepTau2017v2p1VSjet if has(idDeepTau2017v2p1VSjet) else idDeepTau2018v2p5VSjet) >= 1
    clean: {muons: 0.4, electrons: 0.4}
candidates:
  higgs: ranked_fatjets[0]
columns:
  b_working_point: 0.3040   # DeepJet's medium working point, which each era overrides
  endcap_min_pt: 0          # 2017 overrides it, for the noise in the calorimeter's endcaps
  met: MET_pt if has(MET_pt) else PFMET_pt
  n_muons: count(muons)
  n_electrons: count(electrons)
  n_taus: count(taus)
  n_b_opposite: count(b_jets[delta_phi(b_jets, higgs) > pi / 2])
  n_b_outside: count(b_jets[delta_phi(b_jets, higgs) > 0.8])
  mjj: mass(outside_jets[0], outside_jets[1])
  delta_eta_jj: abs(outside_jets[0].eta - outside_jets[1].eta)
  is_vbf: count(outside_jets) >= 2 and delta_eta_jj > 3.5 and mjj > 1000
  muon_pt: muons[0].pt
  has_top_muon: n_muons >= 1 and muon_pt > 55 and abs(muons[0].eta) < 2.1 and delta_phi(muons[0], higgs) > 2 * pi / 3
decorrelated:
  n2_ddt: {column: n2, efficiency: 0.26}
regions:
  ggf:
    label: ggF
    data: jetht
    windows: &signal {pt: [450, 1200], msd: [40, 201], n2_ddt: [null, 0], met: [null, 140]}
    cuts: [n_muons == 0, n_electrons == 0, n_taus == 0, n_b_opposite == 0, not is_vbf]
  vbf-low:
    label: VBF, m(jj) below 2 TeV
    data: jetht
    pt_edges: [450, 1200]
    windows: {<<: *signal, mjj: [null, 2000]}
    cuts: &vbf [n_muons == 0, n_electrons == 0, n_taus == 0, n_b_opposite == 0, is_vbf]
  vbf-high:
    label: VBF, m(jj) above 2 TeV
    data: jetht
    pt_edges: [450, 1200]
    windows: {<<: *signal, mjj: [2000, null]}
    cuts: *vbf
  top:
    label: Top control region
    role: control
    data: muon
    triggers:
      "2016APV": [HLT_Mu50, HLT_TkMu50]
      "2016": [HLT_Mu50, HLT_TkMu50]
      "2017": [HLT_Mu50, HLT_OldMu100, HLT_TkMu100]
      "2018": [HLT_Mu50, HLT_OldMu100, HLT_TkMu100]
    windows: {pt: [400, 1200], msd: [40, 201], n2_ddt: [null, 0]}
    cuts: [n_muons == 1, n_electrons == 0, n_taus == 0, has_top_muon, n_b_outside >= 1]
histograms:
  msd: {column: msd, bins: 23, range: [40, 201], label: "Soft-drop mass [GeV]"}
  pt: {column: pt, bins: [400, 450, 500, 550, 600, 675, 800, 1200], label: "Jet pT [GeV]"}
  double-b: {column: FatJet_btagDDBvLV2, bins: 20, range: [0, 1], label: Double-b score}
  n2: {column: n2_ddt, bins: 20, range: [-0.25, 0.25], label: Decorrelated N2}
  met: {column: met, bins: 20, range: [0, 400], label: "Missing pT [GeV]"}
  mjj: {column: mjj, bins: 20, range: [0, 4000], label: "m(jj) [GeV]"}
systematics:
  # Round figures, to replace with the lookups of your campaign.
  jes: {jet_energy: 0.02}
  luminosity-2016: {rate: 1.012, eras: ["2016APV", "2016"]}
  luminosity-2017: {rate: 1.023, eras: "2017"}
  luminosity-2018: {rate: 1.025, eras: "2018"}
search:
  luminosity_error: 0
  candle: z-bb
  strengths: {ggF: ggf, VBF: vbf}
  cross_sections: {processes: ggf, edges: [450, 650, 1200]}
  tagger_efficiencies:
    H: {processes: [ggf, vbf, vh, tth]}
    Z: {processes: z-bb}
    W: {processes: [w-qq, z-qq]}
    top: {processes: tt}
    unmatched: {processes: [w, z]}
