# SHIM
# ruff: noqa
from riskrun.files import AnyPath, as_paths, files_among
from riskrun.jobs.output import holds_output_dir, unused_path
