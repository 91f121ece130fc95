# CMS's search for boosted H → bb̄ in Run 3, for NanoAOD v12 to v15. docs/cms-run3.md says how to give it your files.
eras:
  "2022":
    luminosity: 7.98
    columns: {b_working_point: 0.245}
    cuts:
      triggers: &triggers_2022
        - HLT_PFHT1050
        - HLT_PFJet500
        - HLT_AK8PFJet425_SoftDropMass40
        - HLT_AK8PFJet250_SoftDropMass40_PFAK8ParticleNetBB0p35
        - HLT_QuadPFJet70_50_40_35_PFBTagParticleNet_2BTagSum0p65
  "2022EE":
    luminosity: 26.67
    columns: {b_working_point: 0.2605}
    cuts: {triggers: *triggers_2022}
  "2023":
    luminosity: 18.08
    columns: {b_working_point: 0.1917}
    cuts:
      triggers: &triggers_2023
        - HLT_PFHT1050
        - HLT_PFJet500
        - HLT_AK8PFJet425_SoftDropMass40
        - HLT_AK8PFJet250_SoftDropMass40_PNetBB0p06
        - HLT_PFHT340_QuadPFJet70_50_40_40_PNet2BTagMean0p70
  "2023BPix":
    luminosity: 9.69
    columns: {b_working_point: 0.1919}
    cuts: {triggers: *triggers_2023}
  "2024":
    luminosity: 108.96
    columns: {b_working_point: 0.1272, forward_min_pt: 0}
    objects:
      b_jets: {from: outside_jets, cut: btagUParTAK4B > b_working_point}
    cuts:
      triggers: [HLT_PFHT1050, HLT_PFJet500, HLT_AK8PFJet425_SoftDropMass30, HLT_AK8PFJet250_SoftDropMass40_PNetBB0p06]
      filters:
        - Flag_goodVertices
        - Flag_globalSuperTightHalo2016Filter
        - Flag_EcalDeadCellTriggerPrimitiveFilter
        - Flag_BadPFMuonFilter
        - Flag_BadPFMuonDzFilter
        - Flag_hfNoisyHitsFilter
        - Flag_eeBadScFilter
        - Flag_ecalBadCalibFilter
processes:
  ggf: {role: signal, label: ggF}
  vbf: {role: signal, label: VBF}
  vh: {role: signal, label: VH}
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
  jetmet: {role: data}
  muon: {role: data}
samples:
  # Placeholders: name your own files, and give each simulated sample its cross_section.
  ggf-2024: {process: ggf, era: "2024", files: your-files/2024/ggf/}
  vbf-2024: {process: vbf, era: "2024", files: your-files/2024/vbf/}
  vh-2024: {process: vh, era: "2024", files: your-files/2024/vh/}
  tth-2024: {process: tth, era: "2024", files: your-files/2024/tth/}
  qcd-2024: {process: qcd, era: "2024", files: your-files/2024/qcd/}
  tt-2024: {process: tt, era: "2024", files: your-files/2024/tt/}
  w-2024: {process: w, era: "2024", files: your-files/2024/w/}
  z-2024: {process: z, era: "2024", files: your-files/2024/z/}
  jetmet-2024: {process: jetmet, era: "2024", files: your-files/2024/jetmet/}
  muon-2024: {process: muon, era: "2024", files: your-files/2024/muon/}
taggers: [double_b]
k_fold: true
selection:
  jets: {min_pt: 450}
  rho: [-6, -2.1]
  b_tag: null
  particles: false
  max_n2: null
cuts:
  filters:
    - Flag_goodVertices
    - Flag_globalSuperTightHalo2016Filter
    - Flag_EcalDeadCellTriggerPrimitiveFilter
    - Flag_BadPFMuonFilter
    - Flag_BadPFMuonDzFilter
    - Flag_hfNoisyHitsFilter
    - Flag_eeBadScFilter
  expressions: [count(vetoed_jets) == 0, not has_bad_crystal]
objects:
  # A file with jet multiplicities (v13 and later) gets the jet ID from the lookups fatjet_id and jet_id if
  # corrections.lookups defines them, and from the recipe otherwise. v12 has a stored ID, which needs further cuts.
  fatjets:
    from: FatJet
    columns:
      passes_recipe: >-
        neHEF < 0.99 and neEmEF < 0.9 and chHEF > 0.01 and chMultiplicity > 0 and chMultiplicity + neMultiplicity > 1
      passes_lookup: >-
        fatjet_id(eta, chHEF, neHEF, chEmEF, neEmEF, muEF, chMultiplicity, neMultiplicity,
        chMultiplicity + neMultiplicity) > 0
      passes_id: (passes_lookup if has(fatjet_id) else passes_recipe) if has(chMultiplicity) else jetId & 2 != 0
      xbb: >-
        globalParT3_Xbb / (globalParT3_Xbb + globalParT3_QCD) if has(globalParT3_Xbb) else particleNet_XbbVsQCD
      xbb_xcc: >-
        (globalParT3_Xbb + globalParT3_Xcc) / (globalParT3_Xbb + globalParT3_Xcc + globalParT3_Xcs + globalParT3_QCD)
        if has(globalParT3_Xbb) else
        (particleNet_XbbVsQCD + particleNet_XccVsQCD) / (particleNet_XbbVsQCD + particleNet_XccVsQCD + particleNet_QCD)
    cut: pt > 200 and abs(eta) < 2.5 and passes_id
    sort_by: xbb_xcc
  identified_jets:
    from: Jet
    columns:
      passes_lepton_veto: abs(eta) > 2.7 or (muEF < 0.8 and chEmEF < 0.8)
      passes_stored_id: jetId & 2 != 0 and (abs(eta) <= 2.7 or (neHEF < 0.99 if abs(eta) <= 3 else neEmEF < 0.4))
      passes_recipe: >-
        neHEF < 0.99 and neEmEF < 0.9 and chHEF > 0.01 and chMultiplicity > 0 and chMultiplicity + neMultiplicity > 1
        if abs(eta) <= 2.6 else neHEF < 0.9 and neEmEF < 0.99
        if abs(eta) <= 2.7 else neHEF < 0.99
        if abs(eta) <= 3 else neMultiplicity >= 2 and neEmEF < 0.4
      passes_lookup: >-
        jet_id(max(-4.7, min(eta, 4.7)), chHEF, neHEF, chEmEF, neEmEF, muEF, chMultiplicity, neMultiplicity,
        chMultiplicity + neMultiplicity) > 0
      passes_id: (passes_lookup if has(jet_id) else passes_recipe) if has(chMultiplicity) else passes_stored_id
    cut: pt > 15 and passes_id and passes_lepton_veto
  vetoed_jets:
    from: identified_jets
    cut: >-
      jet_veto_map("jetvetomap", max(-4.7, min(eta, 4.7)), max(-3.1415, min(phi, 3.1415))) > 0
      if has(jet_veto_map) else False
  bad_crystal_jets:
    from: Jet
    cut: >-
      pt > 50 and -0.5 < eta < -0.1 and -2.1 < phi < -1.8 and (neEmEF > 0.9 or chEmEF > 0.9)
      and delta_phi(PuppiMET) > 2.9
  jets:
    from: identified_jets
    cut: pt > 30 and abs(eta) < 5 and (pt > 50 or not 2.5 < abs(eta) < 3) and (pt > forward_min_pt or abs(eta) <= 3)
  outside_jets: {from: "jets[:4]", clean: {higgs: 0.8}}
  b_jets: {from: outside_jets, cut: btagPNetB > b_working_point}
  muons:
    from: Muon
    columns: &impact_parameters
      is_prompt: abs(dz) < 0.1 and abs(dxy) < 0.05 if abs(eta) < 1.479 else abs(dz) < 0.2 and abs(dxy) < 0.1
    cut: pt > 10 and abs(eta) < 2.4 and looseId and pfRelIso04_all < 0.25 and is_prompt
  electrons:
    from: Electron
    columns: *impact_parameters
    cut: pt > 10 and abs(eta) < 2.5 and mvaNoIso_WP90 and pfRelIso03_all < 0.15 and is_prompt
candidates:
  higgs: fatjets[0]
columns:
  b_working_point: 0.245   # the medium working point, which each era overrides
  forward_min_pt: 50       # for |η| > 3, in 2022 and 2023
  double_b: higgs.xbb
  met: PuppiMET_pt
  has_bad_crystal: 362433 <= run <= 367144 and met > 100 and count(bad_crystal_jets) > 0
  n_fatjets: count(fatjets)
  n_muons: count(muons)
  n_electrons: count(electrons)
  n_b_outside: count(b_jets)
  mjj: mass(outside_jets[0], outside_jets[1])
  delta_eta_jj: abs(outside_jets[0].eta - outside_jets[1].eta)
  is_vbf: count(outside_jets) >= 2 and delta_eta_jj > 3.5 and mjj > 1000
  muon_pt: muons[0].pt
  has_top_muon: n_muons >= 1 and muon_pt > 55 and abs(muons[0].eta) < 2.1 and delta_phi(muons[0], higgs) > 2 * pi / 3
regions:
  ggf:
    label: ggF
    data: jetmet
    windows: &signal {pt: [450, 1200], msd: [40, 201], met: [null, 140]}
    cuts: [n_muons == 0, n_electrons == 0, n_b_outside == 0, not is_vbf, n_fatjets != 2]
  vh:
    label: VH
    data: jetmet
    pt_edges: [450, 1200]
    windows: *signal
    cuts: [n_muons == 0, n_electrons == 0, n_b_outside == 0, not is_vbf, n_fatjets == 2]
  vbf:
    label: VBF
    data: jetmet
    pt_edges: [450, 1200]
    windows: *signal
    cuts: [n_muons == 0, n_electrons == 0, n_b_outside == 0, is_vbf]
  top:
    label: Top control region
    role: control
    data: muon
    triggers: [HLT_Mu50]
    windows: {pt: [450, 1200], msd: [40, 201]}
    cuts: [n_muons == 1, n_electrons == 0, has_top_muon, n_b_outside >= 1]
histograms:
  msd: {column: msd, bins: 23, range: [40, 201], label: "Soft-drop mass [GeV]"}
  pt: {column: pt, bins: [450, 500, 550, 600, 675, 800, 1200], label: "Jet pT [GeV]"}
  double-b: {column: double_b, bins: 20, range: [0, 1], label: Double-b score}
  met: {column: met, bins: 20, range: [0, 400], label: "Missing pT [GeV]"}
  mjj: {column: mjj, bins: 20, range: [0, 4000], label: "m(jj) [GeV]"}
systematics:
  # Round figures, to replace with the lookups of your campaign.
  jes: {jet_energy: 0.02}
  unclustered: {unclustered_met: true}
  luminosity-2022: {rate: 1.01, eras: ["2022", "2022EE"]}
  luminosity-2023: {rate: 1.02, eras: ["2023", "2023BPix"]}
  luminosity-2024: {rate: 1.02, eras: "2024"}
search:
  luminosity_error: 0
  candle: z-bb
  strengths: {ggF: ggf, VBF: vbf, VH: vh}
  tagger_efficiencies:
    H: {processes: [ggf, vbf, vh, tth]}
    Z: {processes: z-bb}
    W: {processes: [w-qq, z-qq]}
    top: {processes: tt}
    unmatched: {processes: [w, z]}
