# Benchmark 1 of arXiv:2105.03989: H → bb with a jet above 250 GeV.
events: 100000
luminosity: 3000
samples:
  zh-bb: {role: signal}
  z-bb: {role: background}
taggers: [lund-cnn, lund-perturbative, color-ring, particles]
selection:
  kind: z-jet
  jets: {radius: 1.0, min_pt: 250}
  track_jets: {b_tag: true}
simulation:
  energy: 14000
  min_pt_hat_fraction: 0.8  # the paper's generator cut of 200 GeV on the Z
  shortcuts:
    early_vetoes: [[1, 0.65], [2, 0.76], [4, 0.86]]  # for the signal: a soft, wide jet gains more later
    bb_enhancement: 8
training:
  parts: 5
  optimizer: adam
  batch_size: 1000
  min_steps: 120  # as in the paper, also with fewer events
  max_epochs: 15
  stop_on: loss
  patience: 15
  lund_cnn: {filters: [16, 16, 32, 32], dropout: [0.25, 0]}
fit: {mass: mass, mass_range: [110, 140], mass_bins: 6, max_peak_width: 15}
