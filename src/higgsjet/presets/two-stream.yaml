# arXiv:1807.10768, at its size.
events: 50000
samples:
  ggh-bb: {role: signal}
  qcd-bb: {role: background}
  singlet-bb: {role: training}
  z-qq: {role: minor, share: 0.02}
  w-qq: {role: minor, share: 0.0015}
taggers: [two-stream, mass-blind, particles, jet-image, event-image, no-neutral, no-padding, beta3]
k_fold: [mass-blind, particles, beta3]  # so few background events pass these networks that every one must test them
eft: {}
