"""Jet clustering, b-tagging, and access to the jets that a file stores."""
