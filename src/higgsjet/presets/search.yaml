# Every tagger through a fit in bands of its score, which takes QCD from the data.
events: 40000
samples:
  ggh-bb: {role: signal}
  qcd-bb: {role: background}
  singlet-bb: {role: training}
  z-qq: {role: minor, share: 0.05}
  w-qq: {role: minor, share: 0.0015}
  tt: {role: minor, share: 0.0015}
taggers: [mass-blind, particles, two-stream, lund-cnn, beta3, color-ring, n2]
k_fold: true
selection:
  jets: {min_pt: 475}
corrections:
  jets:
    reach: 0.948  # so the samples are those of two-stream, from 450 GeV
    energy_error: 0.02
    energy_resolution: 0.05
    energy_resolution_factor: [1, 1.1, 1]
    mass_scale: [1, 1.01, 0.99]
    mass_resolution: 0.07
    mass_resolution_factor: [1, 1.1, 1]
training:
  optimizer: adamw
  max_epochs: 4
  stop_on: loss
eft: {}
search:
  pt_edges: [475, 510, 550, 600, 675, 800, 1200]
  taggers:
    mass-blind: {mass: regressed_mass}
    n2: {efficiencies: [0.26]}  # CMS's method
  candle: z-qq
  toys: 500
robustness: {}
figures: [ranking, pre-fit, post-fit, ridge, mass-scan, impacts, sculpting, search-eft, mass, sic, roc, training]
