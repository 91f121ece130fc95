"""Taggers: their networks, training, scoring and ROC curves. TensorFlow loads only when one runs."""
