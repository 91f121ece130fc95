"""Jet substructure observables."""
