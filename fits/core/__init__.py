"""Models, inference and exports that every kind of fit uses."""
