"""The columns of each candidate: branches, substructure, users' functions and network outputs."""
