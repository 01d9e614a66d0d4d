"""Text, numbers and the names of risks as a paper sets them."""

import re

from riskrun import risks
from riskrun.errors import InputError

_ESCAPED = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",
    "†": r"\dag{}",
    "\n": " ",
}
#: The families whose names are more than a capital letter away from print.
_FAMILIES = {
    "cvar": "CVaR",
    "inverted_cvar": "Inverted CVaR",
    "value_at_risk": "VaR",
    "hrm": "HRM",
    "cpt": "CPT",
    "kl": "KL",
    "chi_square": r"$\chi^2$",
    "mean_variance": "Mean--variance",
    "group_max": "Worst group",
    "group_cvar": "Group CVaR",
}
_WORDS = {"accuracy": "Accuracy", "worst_group_accuracy": "Worst-group accuracy"}
_TERM = re.compile(r"([a-z]+(?:_[a-z]+)*)((?:_-?\d[\d.]*(?:e[+-]\d+)?)*)(?:_smoothed_([\d.e-]+))?")
_POWER = re.compile(r"(-?\d\.\d+)e([+-]\d+)")


def escape(text: str) -> str:
    return "".join(_ESCAPED.get(character, character) for character in text)


def figure(text: str) -> str:
    r"""A cell of numbers.

    >>> print(figure("1.20e+10 ± 0.5"))
    $1.20\times10^{10}$ $\pm$ 0.5
    """
    return _POWER.sub(lambda found: rf"${found[1]}\times10^{{{int(found[2])}}}$", escape(text))


def _term(found: re.Match[str]) -> str:
    family, parameters, smoothing = found.groups()
    text = _FAMILIES.get(family, family.replace("_", " ").capitalize())
    if parameters:
        text += f"$_{{{parameters[1:].replace('_', ', ')}}}$"
    return text + (f" (smoothed by {smoothing})" if smoothing else "")


def _word(word: str) -> str:
    if word in _WORDS:
        return _WORDS[word]
    try:
        is_risk = risks.parse(word).name == word
    except InputError:
        is_risk = False
    return _TERM.sub(_term, word).replace("*", r"\,") if is_risk else escape(word)


def label(text: str) -> str:
    """A heading or a setting, with its risks as they are printed.

    >>> print(label("cvar_0.05, weight_decay=0.1"))
    CVaR$_{0.05}$, weight decay = 0.1
    >>> print(label("root of hrm_0.3_0.4"))
    Root of HRM$_{0.3, 0.4}$
    """
    parts = []
    for part in text.split(", "):
        key, is_setting, value = part.partition("=")
        if is_setting:
            parts.append(escape(f"{re.sub('[._]', ' ', key)} = {value}"))
        else:
            words = " ".join(map(_word, part.split(" "))).replace(" Mean", " mean")
            parts.append(words if parts else words[:1].upper() + words[1:])
    return ", ".join(parts)
