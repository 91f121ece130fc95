"""Tag and probe: the efficiency of a tagger, and the scale and resolution of the jet mass, in data."""
