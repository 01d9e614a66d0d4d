"""The folders of runs and sweeps. This is the only code that knows their files and formats."""
