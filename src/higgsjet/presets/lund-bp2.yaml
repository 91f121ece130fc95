# Benchmark 2 of arXiv:2105.03989: H → bb with a jet above 550 GeV.
events: 100000
luminosity: 3000
samples:
  zh-bb: {role: signal}
  z-bb: {role: background}
taggers: [lund-cnn, lund-perturbative, color-ring, particles]
selection:
  kind: z-jet
  jets: {radius: 1.0, min_pt: 550}
  track_jets: {b_tag: true}
simulation:
  energy: 14000
  min_pt_hat_fraction: 0.9091  # the paper's generator cut of 500 GeV on the Z
  shortcuts:
    bb_enhancement: 8
training:
  parts: 5
  optimizer: adam
  batch_size: 1000
  min_steps: 120  # as in the paper, also with fewer events
  max_epochs: 15
  stop_on: loss
  patience: 15
  lund_cnn: {filters: [16, 16, 16, 16], dropout: [0.05, 0.05]}
fit: {mass: mass, mass_range: [110, 140], mass_bins: 6, max_peak_width: 15}
