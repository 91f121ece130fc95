"""Files for `search.scale_factors`, written without higgsjet."""

import json

import numpy as np


def write_scale_factors(path, pt_edges, flow="clamp", **corrections):
    """Write a correctionlib file. Each of `corrections` is (a value for each pT bin, error), or None to omit it."""
    unit = ([1] * (len(pt_edges) - 1), 0)
    entries = []
    for name, factors in (
        dict.fromkeys(["tagger_efficiency", "mass_scale", "mass_resolution"], unit) | corrections
    ).items():
        if factors is None:
            continue
        values, error = factors
        content = []
        for systematic, sign in {"nominal": 0, "up": 1, "down": -1}.items():
            shifted = np.add(values, float(sign * error)).tolist()
            binning = {"nodetype": "binning", "input": "pt", "edges": list(map(float, pt_edges)), "flow": flow}
            content.append({"key": systematic, "value": binning | {"content": shifted}})
        entries.append(
            {
                "name": name,
                "version": 1,
                "inputs": [{"name": "pt", "type": "real"}, {"name": "systematic", "type": "string"}],
                "output": {"name": "factor", "type": "real"},
                "data": {"nodetype": "category", "input": "systematic", "content": content},
            }
        )
    path.write_text(json.dumps({"schema_version": 2, "corrections": entries}))
