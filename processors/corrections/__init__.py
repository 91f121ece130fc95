"""Jet corrections and event weights, with their variations."""
