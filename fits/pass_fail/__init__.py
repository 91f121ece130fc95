"""CMS's form of the search: one cut on the tagger, and a transfer factor from the failing to the passing jets."""
