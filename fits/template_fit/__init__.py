"""A simultaneous fit of simulated templates to any histograms in signal and control regions."""
