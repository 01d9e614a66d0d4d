"""List the risks, their parameters and their meaning.

usage: riskrun risks

List each risk's name, parameters and meaning.

examples:
  riskrun risks
  riskrun train objective=extremile objective.order=3
  riskrun train objective=extremile_3 'risks=[mean,cvar_0.1,entropic_-1]'
"""

from riskrun.commands import Command, Invocation


def main(call: Invocation) -> None:
    from riskrun.reports.report import Report
    from riskrun.reports.tables import TextTable
    from riskrun.risks import FAMILIES, MEASURES
    from riskrun.risks.base import shortest

    rows = []
    for family, kind in (FAMILIES | MEASURES).items():
        risk = kind()
        parameters = " ".join(f"{key}={shortest(value)}" for key, value in risk.parameters.items())
        rows.append([family, parameters, risk.name, (kind.__doc__ or "").partition("\n")[0]])
    rows += [
        ["group_<risk>", "the risk's", "group_max", "A risk of the groups' mean losses."],
        ["<risk>", "smoothing", "cvar_0.05_smoothed_0.1", "A concave distortion, smoothed."],
    ]
    advice = (
        "Higher is worse. Train with objective=cvar alpha=0.1, with objective=extremile "
        "objective.order=3, or with a full name such as objective=cvar_0.1 or "
        "'objective=0.9*mean+0.1*cvar_0.05'. dataset.group names the groups."
    )
    header = ["objective", "defaults", "name", "meaning"]
    Report([TextTable("", header, rows, notes=[advice], left=range(4))]).show()


COMMAND = Command(__doc__, main)
