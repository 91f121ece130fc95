"""Event generation with Pythia 8, conversion of other generators' files, and detector simulation with Delphes."""
