"""Risks in a configuration: by name, by family and parameters, or a user's own."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from riskrun import risks
from riskrun.errors import InputError
from riskrun.options import check_keys
from riskrun.risks import Risk
from riskrun.risks.base import shortest
from riskrun.risks.catalog import family_of
from riskrun.risks.groups import PREFIX
from riskrun.runs.config import targets
from riskrun.runs.config.targets import Spec
from riskrun.training.measures import ACCURACIES

#: The families whose names a user's own risk cannot take over. Those added later give way.
_RESERVED = {risks.parse(name).family for name in risks.DEFAULT_RISKS}


def _built_in(kind: str, keys: dict[str, Any]) -> Risk:
    smoothing = keys.pop("smoothing", None)
    if (family := family_of(kind)) is None:
        risk = risks.parse(kind)
        check_keys(keys, [], "objective.", f"objective={risk}")
    else:
        check_keys(keys, risks.keys_of(kind), "objective.", f"objective={kind}")
        risk = risks.Grouped(family(**keys)) if kind.startswith(PREFIX) else family(**keys)
    if smoothing is None or smoothing == 0:
        return risk
    if isinstance(risk, risks.Grouped):
        return risks.Grouped(risks.Smoothed(risk.risk, smoothing))
    return risks.Smoothed(risk, smoothing)


def make_risk(spec: Any, key: str) -> Risk:
    """A risk from its name, from its family and parameters, or from a user's target."""
    if isinstance(spec, Risk):
        return spec
    if not isinstance(spec, Mapping):
        return risks.parse(str(spec))
    if "_target_" not in spec:
        return _built_in(str(spec.get("kind")), {k: v for k, v in spec.items() if k != "kind"})
    target = targets.locate(spec, key)
    ours = [
        name for name in ("name", "lipschitz") if name not in (targets.parameters(target) or ())
    ]
    made = targets.function_or_product({k: v for k, v in spec.items() if k not in ours}, key)
    if isinstance(made, Risk):
        return made
    values = [shortest(v) for k, v in spec.items() if k not in ours and isinstance(v, int | float)]
    name = "_".join([str(spec["_target_"]).rpartition(".")[2], *values])
    own = {key: spec[key] for key in ours if key in spec}
    return risks.Distortion(made, own.get("name", name), own.get("lipschitz"))


def describe_risk(risk: Risk) -> dict[str, Any]:
    """A built-in risk as its family and parameters, and any other by its name."""
    if isinstance(risk, risks.Grouped | risks.Smoothed):
        inner = describe_risk(risk.risk)
        if family_of(inner["kind"]) is type(getattr(risk.risk, "risk", risk.risk)):
            if isinstance(risk, risks.Smoothed):
                return inner | {"smoothing": float(risk.smoothing)}
            return inner | {"kind": PREFIX + inner["kind"]}
    elif type(risk) is family_of(risk.family):
        return {"kind": risk.family, **{key: float(x) for key, x in risk.parameters.items()}}
    return {"kind": risk.name}


def find_risk(name: str, known: list[Risk]) -> Risk | None:
    """The risk that ``select`` names: one of ``known``, ``objective`` (the first), or a new one.

    None if it names an accuracy.
    """
    if name in ACCURACIES:
        return None
    by_name = {"objective": known[0]} | {risk.name: risk for risk in known}
    try:
        return by_name.get(name) or risks.parse(name)
    except InputError as error:
        raise InputError(f"select={name} is not valid. {error}") from None


def with_own_risks(listed: Iterable[Any], own: Iterable[tuple[str, Spec]]) -> list[Any]:
    """``listed``, with each name of a user's own risk replaced by its configuration.

    ``own`` has those configurations, each with the name of its file or ``""``. A risk answers to
    that and to its own name. They are made only if some name is not a reserved one.
    """
    listed = list(listed)
    open_names = {name for name in listed if isinstance(name, str) and not _is_reserved(name)}
    found: dict[str, Spec] = {}
    for file, spec in own if open_names else ():
        if file in open_names:
            found.setdefault(file, spec)
        with suppress(InputError):  # one broken file must not hide the others
            found.setdefault(make_risk(spec, "risks").name, spec)
    return [
        found.get(name, name) if isinstance(name, str) and name in open_names else name
        for name in listed
    ]


def _is_reserved(name: str) -> bool:
    try:
        return risks.parse(name).family in _RESERVED
    except InputError:
        return False


def own_risks_of(config: Spec) -> list[tuple[str, Spec]]:
    """The user's own risks in a run's configuration, as :func:`with_own_risks` takes them."""
    listed = config.get("risks")
    specs = [config.get("objective"), *(listed if isinstance(listed, list) else [])]
    return [("", spec) for spec in specs if isinstance(spec, Mapping) and "_target_" in spec]
