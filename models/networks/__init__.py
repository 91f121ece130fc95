"""The Keras models. Importing one loads TensorFlow.

A layer draws its random seed when it is constructed, so reordering constructors changes a seeded training.
"""
