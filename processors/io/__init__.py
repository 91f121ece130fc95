"""Input files: their names, formats, metadata, chunks and normalisation."""
