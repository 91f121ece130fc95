"""The search, which takes QCD from the data in bands of a tagger's score."""
