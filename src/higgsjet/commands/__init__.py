"""The commands other than `run`. Each is a function with the command's name, which `higgsjet.pipeline` exports."""
