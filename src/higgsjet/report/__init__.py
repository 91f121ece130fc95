"""Figures, tables and HTML pages, made from the files that a run has stored."""
