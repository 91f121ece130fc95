# Five taggers, trained and tested behind Delphes with pileup. docs/detector.md says how to get Delphes.
events: 15000
samples:
  ggh-bb: {role: signal}
  qcd-bb: {role: background}
  singlet-bb: {role: training}
detector: {pileup: 50}
taggers: [mass-blind, two-stream, lund-cnn, beta3, color-ring]
k_fold: true
training:
  optimizer: adamw
  batch_size: 64
  max_epochs: 5
  stop_on: loss
search:
  taggers:
    mass-blind: {mass: regressed_mass}
figures: [ranking, sculpting, mass, sic, roc, training]
