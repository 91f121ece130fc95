"""Corrections and smearing of measured momenta."""
