"""Names in a run's results that a config's own taggers and conditions must not take."""

BASELINE = "baseline"  # the selection with no tagger
CONDITIONS = ("as trained", "tracks only", "smeared", "vincia")  # under which `robustness` scores the taggers
