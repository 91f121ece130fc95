"""A limit and a significance for each of several signal hypotheses."""
