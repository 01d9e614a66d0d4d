"""The commands and their ``--help``, which shows without importing anything heavy."""

from riskrun.cli.usage.command import Command

COMMANDS: dict[str, Command] = {
    "train": training.TRAIN,
    "resume": training.RESUME,
    "calibrate": training.CALIBRATE,
    "control": control.CONTROL,
    "predict": training.PREDICT,
    "assess": assessment.ASSESS,
    "explain": explaining.EXPLAIN,
    "report": assessment.REPORT,
    "complexity": assessment.COMPLEXITY,
    "figures": training.FIGURES,
    "risks": training.RISKS,
}

_LISTED = "\n".join(f"  {name:<12}{command.summary}" for name, command in COMMANDS.items())
OVERVIEW = f"""\
riskrun: train and assess models under any risk of their loss distribution.

usage: riskrun COMMAND [DIR ...] [key=value ...]

commands:
{_LISTED}

examples:
  riskrun train objective=cvar alpha=0.05
  riskrun train -m objective=mean,cvar,hrm alpha=0.05,0.7 seed=0,1,2 output_dir=sweep
  riskrun assess sweep

riskrun COMMAND --help lists a command's keys and [defaults]. riskrun --version prints the version.
Exit codes: 0 done, 1 a run failed, 2 bad usage or input, 130 interrupted."""
