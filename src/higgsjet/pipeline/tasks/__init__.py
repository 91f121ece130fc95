"""The functions of a run's tasks, each with the class of its settings. None of them imports `Config`."""
