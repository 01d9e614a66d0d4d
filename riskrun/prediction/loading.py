"""A run's trained model, from its folder."""

from pathlib import Path

from torch import nn

from riskrun.config import targets
from riskrun.config.parts import make_model
from riskrun.errors import InputError, last_line
from riskrun.runs import RunFolder
from riskrun.runs.run import Which


def load_model(run: RunFolder, which: Which, model: nn.Module | None = None) -> nn.Module:
    """A run's trained weights, in ``model`` or else in a model made from its configuration."""
    state = run.weights(which)
    if model is None:
        config = run.config()
        targets.add_import_paths([*config.get("import_paths", []), str(Path.cwd())])
        model = make_model(config["model"], run.dataset().preprocessor.task, 0, saved=True)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        cause = last_line(error)
        raise InputError(f"The weights in {run.path} do not fit the model: {cause}") from None
    return model.eval()
