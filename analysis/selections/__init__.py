"""Event selections, which decide whether an event passes and which jet is its candidate."""
