"""The inputs of the taggers."""
