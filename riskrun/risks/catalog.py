"""Risks by name: the built-in families, and the parser of names such as ``cvar_0.05``."""

import re
from collections.abc import Iterable, Sequence

from riskrun.errors import InputError, suggest
from riskrun.risks import divergence, moments, quantile, spectral
from riskrun.risks.base import Combination, Risk
from riskrun.risks.groups import PREFIX, Grouped
from riskrun.risks.smoothed import Smoothed

# A class in one of these modules is a built-in family if it sets ``family``.
_BUILT_IN: list[type[Risk]] = [
    member
    for module in (quantile, spectral, moments, divergence)
    for member in vars(module).values()
    if isinstance(member, type)
    and member.__module__ == module.__name__
    and "family" in vars(member)
]
#: The families that can be an objective, and those that can only be evaluated.
FAMILIES = {kind.family: kind for kind in _BUILT_IN if kind().has_gradient}
MEASURES = {kind.family: kind for kind in _BUILT_IN if kind.family not in FAMILIES}

#: What is evaluated unless ``risks`` is set. It includes every risk in the paper.
DEFAULT_RISKS = (
    "mean",
    "cvar_0.05",
    "cvar_0.7",
    "cvar_0.95",
    "inverted_cvar_0.05",
    "trimmed_0.05",
    "value_at_risk_0.05",
    "max",
    "hrm_0.3_0.4",
    "hrm_0.2_0.8",
    "extremile_2",
    "exponential_2",
    "power_0.5",
    "wang_0.5",
    "cpt_0.61",
    "entropic_1",
    "variance",
    "mean_variance_0.5",
)

# A sign starts a term, unless it belongs to a parameter (`_-1`) or an exponent (`1e-3`).
_TERM_START = re.compile(r"(?<=[^_*])(?<![\d.]e)(?=[+-])")
_TERM = re.compile(r"([+-]?)(?:([^*]+)\*)?([a-z]+(?:_(?!nan|inf)[a-z]+)*)((?:_[^_*]+)*)")


def parse(name: str) -> Risk:
    """The risk of this name. Parameters that are left out take their defaults.

    >>> parse("CVaR_.050")
    CVaR(alpha=0.05)
    >>> parse("mean + 0.5*entropic_-1").name
    'mean+0.5*entropic_-1'
    """
    terms = [_term(text, name) for text in _TERM_START.split("".join(name.lower().split()))]
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else Combination(terms)


def _term(text: str, name: str) -> tuple[float, Risk]:
    text, smoothed, smoothing = text.partition("_smoothed")
    match = _TERM.fullmatch(text)
    if match is None or (family := family_of(match[3])) is None:
        kind = match[3] if match else text
        prefix = PREFIX if kind.startswith("group") else ""
        known = [prefix + family for family in FAMILIES | MEASURES]
        raise InputError(f"Unknown risk {name!r}. {suggest(kind, known)}")
    example = family()
    try:
        factor = float(match[1] + (match[2] or "1"))
        numbers = [float(part) for part in match[4].split("_")[1:]]
        # float() would read 1_2 as 12.
        (nu,) = (
            map(float, smoothing.removeprefix("_").split("_"))
            if smoothing
            else [Smoothed.smoothing]
        )
    except ValueError:
        shown = f"{example}_smoothed_0.1" if smoothed else example
        raise InputError(f"The risk {name!r} needs plain numbers, as in {shown}.") from None
    if len(numbers) > len(example.parameters):
        raise InputError(f"The risk {name!r} has too many parameters. Write it like {example}.")
    risk = Smoothed(family(*numbers), nu) if smoothed else family(*numbers)
    return factor, Grouped(risk) if match[3].startswith(PREFIX) else risk


def built_in(name: str) -> Risk | None:
    """The built-in risk of this name. None for any other, such as an accuracy or a user's risk."""
    try:
        return parse(name)
    except InputError:
        return None


def has_defaults(names: Iterable[str]) -> bool:
    """Whether the ``names`` include all the default risks, as when a user has chosen none."""
    return set(DEFAULT_RISKS) <= set(names)


def family_of(kind: str) -> type[Risk] | None:
    """The class behind a family's name, with or without ``group_``."""
    return (FAMILIES | MEASURES).get(kind.removeprefix(PREFIX))


def keys_of(kind: str) -> list[str]:
    """The keys of ``objective=kind``. A full name such as ``cvar_0.1`` takes none.

    >>> keys_of("group_cvar")
    ['alpha', 'smoothing']
    """
    if (family := family_of(kind)) is None:
        return []
    return [*family().parameters, *(["smoothing"] if family.takes_smoothing else [])]


def resolve(risks: Iterable[str | Risk] | str | Risk | None) -> list[Risk]:
    """Names or risks as a list of risks without repeats. None gives the defaults."""
    if risks is None:
        risks = DEFAULT_RISKS
    found: dict[str, Risk] = {}
    for item in risks if isinstance(risks, Iterable) and not isinstance(risks, str) else [risks]:
        if callable(item) and not isinstance(item, Risk):
            raise InputError(
                f"A risk is a name or a Risk object, and {getattr(item, '__name__', item)} is "
                "neither. Wrap a distortion as riskrun.risks.Distortion(g). For any other function "
                "of the losses, subclass riskrun.risks.Risk and define of_sample."
            )
        risk = item if isinstance(item, Risk) else parse(str(item))
        earlier = found.setdefault(risk.name, risk)
        if earlier != risk and not isinstance(risk, Combination):
            raise InputError(f"Two different risks are named {risk.name}. Give each a name=.")
    if not found:
        raise InputError("risks is empty. Name at least one, as in 'risks=[mean,cvar_0.1]'.")
    return list(found.values())


#: What ``risks=`` takes in Python. None stands for the defaults.
Risks = Sequence[str | Risk] | None
