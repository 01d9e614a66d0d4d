"""A run's whole configuration: checked, with its defaults filled in, able to make its parts."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from torch import nn

from riskrun import risks
from riskrun.data import Data, Task
from riskrun.data.preprocessing import Preprocessor, Wanted
from riskrun.errors import InputError
from riskrun.keys.search import SearchKeys
from riskrun.keys.training import Settings, Shortcuts
from riskrun.options import check_keys
from riskrun.progress import only_warnings
from riskrun.runs import RunFolder, open_run
from riskrun.runs.config import parts, targets
from riskrun.runs.config.backbones import load_backbone, wanted_by, with_backbone
from riskrun.runs.config.objectives import (
    describe_risk,
    find_risk,
    make_risk,
    own_risks_of,
    with_own_risks,
)
from riskrun.runs.config.parts import PARTS, as_spec, keys_of, options_of
from riskrun.runs.config.stages import STAGES, head_of, stages_of
from riskrun.runs.config.unused import without_unused

SHORTCUTS = Shortcuts.keys()
TOP_LEVEL = [*PARTS, *SHORTCUTS, "risks", *Settings.keys(), "output_dir", "import_paths"]
TOP_LEVEL += SearchKeys.keys()
#: The latest dataset, which consecutive jobs share.
DataCache = dict[str, Data]


def _but_for_fold(key: str) -> tuple[dict[str, Any], str]:
    dataset, preparation = json.loads(key)
    return dataset | {"fold": None}, preparation


def _load(dataset: targets.Spec, fitted: Preprocessor | None, wanted: Wanted) -> Data:
    if "_target_" in dataset:
        data = parts.load_own(dataset)
        return fitted.adopt(data) if fitted else data
    source = options_of("dataset", dataset)
    return source.load_for(fitted) if fitted else source.load(wanted)


def _fold_shortcuts(values: Mapping[str, Any], objective: dict[str, Any]) -> dict[str, Any]:
    for name in (name for name in SHORTCUTS if values.get(name) is not None):
        if (taken := keys_of("objective", objective)) is not None and name not in taken:
            takers = [kind for kind, risk in risks.FAMILIES.items() if name in risk().parameters]
            make_risk(objective, "objective")
            raise InputError(
                f"{name}={values[name]} has no effect, because objective={objective['kind']} takes "
                f"no {name}. Leave it out, or set objective to {' or '.join(takers)}."
            )
        objective = {**objective, name: values[name]}
    return objective


def inherited(settings: Settings, run: RunFolder | None) -> Preprocessor | None:
    """The preprocessing that a run takes over from ``init``. Once begun, it has its own copy."""
    if settings.init is None:
        return None
    return (run if run and run.has_dataset() else open_run(settings.init)).dataset().preprocessor


class RunConfig:
    """Checks everything that can be checked without reading the data."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        check_keys(values, TOP_LEVEL)
        self.settings = Settings.pick(values)
        self.import_paths = [str(path) for path in values.get("import_paths") or []]
        targets.add_import_paths(self.import_paths)
        self.parts = {part: _checked(part, values.get(part)) for part in PARTS[:2]}
        self.settings = without_unused(self.settings, self.parts["model"])
        self.settings = with_backbone(self.settings, self.parts["model"])
        objective = _fold_shortcuts(values, _checked("objective", values.get("objective")))
        self.objective = make_risk(objective, "objective")
        self.parts["objective"] = (
            objective if "_target_" in objective else describe_risk(self.objective)
        )
        self.parts["loss"] = _checked("loss", values.get("loss"))
        self.loss = parts.make_loss(self.parts["loss"])

        listed = values.get("risks")
        listed = risks.DEFAULT_RISKS if listed is None else listed
        listed = listed if isinstance(listed, list | tuple) else [listed]
        listed = with_own_risks(listed, own_risks_of(self.parts))
        self.risks = [
            self.objective if spec == self.parts["objective"] else make_risk(spec, "risks")
            for spec in listed
        ]
        self._risk_specs = [
            spec if targets.has_target(spec) else risk.name
            for spec, risk in zip(listed, self.risks, strict=True)
        ]
        select = self.settings.select
        if select is not None and (risk := find_risk(select, [self.objective, *self.risks])):
            self.settings.select = risk.name

    def plain(self) -> dict[str, Any]:
        """What ``config.yaml`` holds. A ``RunConfig`` of it is the same configuration."""
        values = {**self.parts, "risks": self._risk_specs, **self.settings.plain()}
        return values | ({"import_paths": self.import_paths} if targets.has_target(values) else {})

    def load_data(self, cache: DataCache | None = None, run: RunFolder | None = None) -> Data:
        """``cache`` keeps the latest dataset. ``run`` is this configuration's own folder."""
        dataset, model = self.parts["dataset"], head_of(self.parts["model"])
        fitted, cache = inherited(self.settings, run), {} if cache is None else cache
        wanted: Wanted = None
        if fitted is None:
            architecture = None if "_target_" in model else options_of("model", model)
            is_table = dataset.get("kind") == "table"
            wanted = wanted_by(architecture, self.settings.backbone, is_table, run)
        if (key := json.dumps([dataset, repr(fitted or wanted)])) not in cache:
            is_next_fold = any(_but_for_fold(held) == _but_for_fold(key) for held in cache)
            cache.clear()
            with only_warnings() if is_next_fold else nullcontext():
                cache[key] = _load(dataset, fitted, wanted)
        return cache[key]

    def deciding(self, data: Data) -> Data:
        """``data`` under this run's own way to choose a class, whatever run it starts from."""
        costs = self.parts["model"].get("costs") if stages_of(self.parts["model"]) else None
        return replace(data, task=replace(data.task, costs=costs, cut_off=None))

    def make_model(self, task: Task, saved: bool = False) -> nn.Module:
        saved = saved or self.settings.init is not None
        backbone = load_backbone(self.settings.backbone, task)
        return parts.make_model(self.parts["model"], task, self.settings.seed, saved, backbone)


def _checked(part: str, value: Any) -> dict[str, Any]:
    """A part's configuration, with the defaults of riskrun's own keys filled in."""
    if value is None:
        raise InputError(
            f"The configuration has no {part}. To build on the built-in one, start your "
            "file with: defaults: [config, _self_]"
        )
    spec = as_spec(value)
    if part == "model" and (stage := STAGES.get(spec.get("kind", ""))):
        check_keys(spec, ["kind", "base", *stage.described_by], "model.", f"a {stage.kind} model")
        return spec | {"base": _checked(part, spec.get("base"))}
    if "_target_" in spec:
        spec.pop("kind", None)
        targets.locate(spec, part)
        return spec | parts.own_source(spec).plain() if part == "dataset" else spec
    if part == "objective":
        return spec
    return {"kind": spec.get("kind"), **options_of(part, spec).plain()}
