# Benchmark 4 of arXiv:2105.03989: H → gg with a jet above 550 GeV.
events: 100000
luminosity: 3000
samples:
  zh-gg: {role: signal}
  z-jets: {role: background}
taggers: [lund-cnn, lund-perturbative, color-ring, particles]
selection:
  kind: z-jet
  jets: {radius: 1.0, min_pt: 550}
  track_jets: {b_tag: false}
simulation:
  energy: 14000
  min_pt_hat_fraction: 0.9091  # the paper's generator cut of 500 GeV on the Z
  shortcuts:
    # Here it is finishing an event that costs.
    window: {checks: [], mass_above: 35, steepness: 4, wide_share: 0.65, min_survival: 0.025}
training:
  parts: 5
  optimizer: adam
  batch_size: 700
  min_steps: 171  # as in the paper, also with fewer events
  max_epochs: 20
  stop_on: loss
  patience: 20
  lund_cnn: {filters: [16, 16, 32, 32], dropout: [0.2, 0.3]}
fit: {mass: mass, mass_range: [110, 140], mass_bins: 6, max_peak_width: 15}
