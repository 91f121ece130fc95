"""A run's settings, from a preset or a YAML file.

`Config` is built in layers, each of which imports only those before it: `fields` declares the keys, `queries` derives
values from them, `checks` validates the sections against each other, and `schema` runs those checks on construction.
"""

from higgsjet.config.schema import Config
from higgsjet.config.yaml_file import load_config, to_yaml

__all__ = ["Config", "load_config", "to_yaml"]
