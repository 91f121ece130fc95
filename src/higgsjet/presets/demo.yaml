# The whole analysis in a few minutes on two cores.
events: 2000
samples:
  ggh-bb: {role: signal, share: 0.3}
  qcd-bb: {role: background}
  singlet-bb: {role: training, share: 0.6}
taggers: [mass-blind, two-stream, beta3]
k_fold: [mass-blind, beta3]
simulation:
  # The gain is measured on the few QCD jets that pass, which have heavy b pairs.
  shortcuts: {bb_enhancement: 16, hard_pair: 0.16, soft_pair_share: 0.35, light_survival: 0.35}
training:
  optimizer: adamw
  batch_size: 64
  max_epochs: 3
  stop_on: loss
  # A small sample needs smaller batches, and more regularisation against overfitting.
  mass_blind: {batch_size: 128, epochs: 8, learning_rate: 0.012, weight_decay: 2, particle_dropout: 0.15}
histograms:
  msd: {column: msd, bins: 21, range: [50, 197], label: "Soft-drop mass [GeV]"}
  pt: {column: pt, bins: [450, 500, 550, 600, 675, 800, 1200], label: "Jet pT [GeV]"}
  n2: {column: n2, bins: 20, range: [0, 0.4], label: N2}
# The fitted Z of so few events can't rank the taggers.
search: {rank_taggers: false, asimov: true, required: false}
figures: [mass, roc, sic, sculpting, post-fit, training]
