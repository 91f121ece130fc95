"""The expression language of a config: parsing, compiling to instructions, and evaluating them on flat arrays."""
