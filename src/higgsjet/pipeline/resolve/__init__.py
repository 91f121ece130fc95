"""Resolving a `Config` into the settings of each task."""
