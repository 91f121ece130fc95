"""The papers' mass fit, which has a known background, and the gain of a tagger in it."""
