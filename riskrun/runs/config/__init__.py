"""From plain configurations to the parts of a run, without Hydra."""
