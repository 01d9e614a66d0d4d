"""``infer_groups``: finding the examples that go against a shortcut, with no group labels.

A *shortcut* is a hidden attribute that usually names the class, as a background may. An example is
*atypical* if its attribute names another class, and the groups are class × whether it is. A linear
model's errors are the first guess at those examples, as in JTT (Liu et al., 2021). But many of its
errors are merely hard examples. So the guess is refined by expectation maximisation, in the model

    features = the class's mean + the attribute's mean + Gaussian noise.

Group DRO on hard or mislabelled examples would ruin a model, so the result must pass the tests in
:func:`_objection`. Otherwise the groups are the classes. Nothing here depends on the run's seed.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from riskrun.data.examples import Data, Examples, label
from riskrun.data.inputs import TensorInputs
from riskrun.data.tables.encoder import CodedInputs
from riskrun.data.task import Task
from riskrun.errors import InputError
from riskrun.models.scaling import fit_scaling, scaled
from riskrun.models.zoo import is_pretrained
from riskrun.progress import log
from riskrun.training.blend.linear import DiscriminantMember
from riskrun.training.metrics import sampled_rows
from riskrun.training.probes import MAX_ROWS, LastLayer, fit_linear
from riskrun.training.solver import Problem

#: Pixels are averaged down to this many a side. Wider features are cut to their principal axes.
MAX_SIDE, MAX_WIDTH = 16, 1024
ITERATIONS = 40
#: The ridge penalties, on standardised features, for reading off the attribute and the class. The
#: second is higher, since only the few atypical examples tell the class from the attribute.
ATTRIBUTE_PENALTY, CLASS_PENALTY = 0.02, 1.0
#: The fewest examples in an atypical group, and the largest share of all examples that is atypical.
MIN_GROUP, MAX_ATYPICAL = 10, 1 / 3
#: A linear model must get this share of the atypical examples wrong, and this many times the share
#: of the others.
MIN_ERRORS, ERROR_RATIO = 0.25, 10
#: The least distance between the attribute's values, and between the classes once the attribute is
#: accounted for, in standard deviations. The second must also be this many standard errors.
MIN_ATTRIBUTE_GAP, MIN_CLASS_GAP, STANDARD_ERRORS = 3.0, 0.35, 4


@dataclass
class InferredGroups:
    """Whether each example of ``data`` is atypical, by split."""

    data: Data
    atypical: dict[str, np.ndarray]

    @classmethod
    def find(cls, problem: Problem, data: Data, dry_run: bool = False) -> "InferredGroups":
        """Infer them from the training split. A ``dry_run`` only shows whether that is possible."""
        if data.task.classes is None:
            raise InputError(
                "infer_groups needs classes, and this is a regression. Name the groups in "
                "dataset.group, or train for the worst examples with objective=cvar."
            )
        last = _layer_with_features(problem)
        found = None if dry_run else problem.world.lead(lambda: _find(problem, last))
        return cls(data, found or {name: np.zeros(len(x), bool) for name, x in data.splits.items()})

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, data: Data) -> "InferredGroups | None":
        """The inverse of :meth:`frame`. None if it does not list as many examples as ``data``."""
        flags, splits = frame["atypical"].to_numpy(bool), frame["split"].to_numpy()
        found = {name: flags[splits == name] for name in data.splits}
        fits = all(len(found[name]) == len(split) for name, split in data.splits.items())
        return cls(data, found) if fits else None

    def frame(self) -> pd.DataFrame:
        """The content of ``inferred_groups.csv``."""
        return pd.concat(
            [
                pd.DataFrame(
                    {"id": split.ids, "split": name, "label": label(split.targets, self.data.task)}
                    | {"atypical": self.atypical[name], "group": self.groups(name)}
                )
                for name, split in self.data.splits.items()
            ],
            ignore_index=True,
        )

    def groups(self, split: str) -> np.ndarray:
        """Each example's group. Classes with too few atypical examples share a group for them."""
        task, train = self.data.task, self.data.splits["train"].targets.numpy(force=True)
        targets = self.data.splits[split].targets
        classes = label(targets, task)
        if not self.atypical["train"].any():
            return classes
        counts = np.bincount(train[self.atypical["train"]], minlength=task.outputs)
        is_rare = counts < MIN_GROUP
        of_rare_class = is_rare[targets.numpy(force=True)]
        apart = self.atypical[split] & (~of_rare_class | (counts[is_rare].sum() >= MIN_GROUP))
        names = np.where(apart & of_rare_class, "(other classes)", classes)
        return np.char.add(names, np.where(apart, " / atypical", " / typical"))

    @property
    def has_given_groups(self) -> bool:
        return list(self.data.splits.values())[-1].groups is not None

    def for_training(self, problem: Problem) -> Problem:
        """``problem`` with these groups. Only its test split keeps any that the user gave."""
        splits = {
            name: replace(split, groups=self.groups(name))
            for name, split in problem.splits.items()
            if name != "test" or split.groups is None
        }
        return replace(problem, splits=problem.splits | splits)

    def for_results(self) -> Data:
        """The data with these groups, unless it has its own."""
        if self.has_given_groups:
            return self.data
        splits = {
            name: replace(x, groups=self.groups(name)) for name, x in self.data.splits.items()
        }
        return replace(self.data, splits=splits)

    def remark(self, trains_on_groups: bool) -> str:
        atypical = self.atypical["train"]
        text = "infer_groups found no shortcut, so its groups are the classes."
        if atypical.any():
            text = (
                f"infer_groups found a shortcut, and {atypical.sum():,} of the {len(atypical):,} "
                "training examples go against it. inferred_groups.csv marks them as atypical."
            )
        if self.has_given_groups:
            text += " The train and val columns use its groups, and all else uses the given ones."
        if not trains_on_groups:
            text += " The objective ignores groups. To train on them, set objective=group_max."
        return text


# The features in which a shortcut is sought


def _layer_with_features(problem: Problem) -> LastLayer | None:
    """The layer whose inputs are the features, or None if the model's own inputs are."""
    split = problem.splits["train"]
    is_stored = isinstance(split.inputs, TensorInputs)
    first = torch.zeros(1, dtype=torch.long, device=split.index_device)
    batch = split.inputs.values if is_stored else split.inputs.fetch(first)  # type: ignore[attr-defined]
    are_numbers = isinstance(batch, Tensor) and batch.is_floating_point()
    if are_numbers and not is_pretrained(problem.runner.model):
        return None
    if (last := LastLayer.of(problem)) is None and not are_numbers:
        raise InputError(
            "infer_groups needs inputs that are one array of numbers, or a model that ends with a "
            "linear layer. Give the groups yourself."
        )
    return last


def _features(split: Examples, last: LastLayer | None, chunk_size: int) -> Tensor:
    """``[examples, features]`` on the CPU."""
    if last is not None:
        return last.inputs(split)
    if isinstance(split.inputs, TensorInputs):
        batches = iter(split.inputs.values.split(chunk_size))
    else:
        rows = torch.arange(len(split), device=split.index_device)
        batches = split.inputs.batches(rows.split(min(chunk_size, 256)))  # type: ignore[assignment]
    features = torch.cat([_flat(batch.float()).cpu() for batch in batches])
    if isinstance(split.inputs, CodedInputs):  # the numbers of categories are no amounts
        features[:, split.inputs.codes] = 0
    return features


def _flat(batch: Tensor) -> Tensor:
    if batch.ndim == 4:
        sides = min(batch.shape[2], MAX_SIDE), min(batch.shape[3], MAX_SIDE)
        batch = functional.adaptive_avg_pool2d(batch, sides)
    return batch.reshape(len(batch), -1)


def _standardised(features: dict[str, Tensor], rows: np.ndarray) -> dict[str, Tensor]:
    """Each split's features, without gaps, and standardised on the training ``rows``."""
    scaling = fit_scaling(features["train"][rows], limit=10.0)
    features = {name: scaled(x, scaling) for name, x in features.items()}
    spread, centre = torch.std_mean(features["train"][rows], 0, correction=0)
    spread = torch.where(spread > 1e-6, spread, math.inf)
    features = {name: (x - centre) / spread for name, x in features.items()}
    if len(centre) <= MAX_WIDTH:
        return features
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        axes = torch.svd_lowrank(features["train"][rows], min(MAX_WIDTH, len(rows)))[2]
    return {name: x @ axes for name, x in features.items()}


# The search


class _Reader:
    """Ridge regressions that read one labelling off the features, once another is accounted for.

    Labellings are one-hot or soft, ``[examples, classes]``. ``known`` has the other's numbers.
    """

    def __init__(self, features: Tensor, known: Tensor, classes: int, penalty: float) -> None:
        self.known, self.counts = known, known.bincount(minlength=classes)[:, None]
        self.centres = self._means(features.double())
        self.centred = features - self.centres[known]
        ridge = penalty * len(known) * torch.eye(features.shape[1])
        self.solver = torch.linalg.solve(self.centred.T @ self.centred + ridge, self.centred.T)
        self.leverages = (self.centred * self.solver.T).sum(1, keepdim=True)

    def _means(self, values: Tensor, added: float = 0.0) -> Tensor:
        """The mean of ``values`` for each known label, with ``added`` of a row in each column."""
        sums = values.new_zeros(len(self.counts), values.shape[1]).index_add(0, self.known, values)
        return (sums + added) / (self.counts + added * values.shape[1]).clamp(min=1e-9)

    def fit(self, labelling: Tensor) -> Tensor:
        """Fit the model. Returns each example's labelling, as the other examples predict it."""
        self.priors = self._means(labelling, added=0.1)
        priors = self.priors[self.known]
        surprises = labelling - priors
        self.slopes = self.solver @ surprises
        scores = (self.centred @ self.slopes - self.leverages * surprises) / (1 - self.leverages)
        # The scores are taken to be gain·(one-hot label − prior), plus noise of this variance.
        spread = (1 - 2 * (labelling * priors).sum(1) + priors.square().sum(1)).sum()
        self.gain = max(float((scores * surprises).sum() / spread), 0.0)
        unexplained = float(scores.square().sum() - self.gain**2 * spread)
        self.variance = max(unexplained / (len(scores) * (len(self.counts) - 1)), 1e-12)
        return self._posterior(scores, self.known)

    @property
    def gap(self) -> float:
        """The distance between two labels' mean scores, in standard deviations."""
        return self.gain * math.sqrt(2 / self.variance)

    def predict(self, features: Tensor, known: Tensor) -> Tensor:
        return self._posterior((features - self.centres[known]) @ self.slopes, known)

    def _posterior(self, scores: Tensor, known: Tensor) -> Tensor:
        priors = self.priors[known]
        return (priors.log() + self.gain * (scores + self.gain * priors) / self.variance).softmax(1)


@torch.no_grad()
def _find(problem: Problem, last: LastLayer | None) -> dict[str, np.ndarray] | None:
    """Whether each example is atypical, by split. None if there is no shortcut."""
    splits, task, chunk_size = problem.splits, problem.runner.task, problem.settings.chunk_size
    rows = sampled_rows(splits["train"], MAX_ROWS, "probe")
    features = {name: _features(split, last, chunk_size) for name, split in splits.items()}
    features = _standardised(features, rows)
    examples, x = splits["train"].take(rows), features["train"][rows]
    y = examples.targets.cpu()
    # Every class weighs the same, so that a rare one is not all errors.
    examples = replace(examples, groups=None, weights=(1 / y.bincount().double()[y]).numpy())
    fit = fit_linear(DiscriminantMember(), x, examples, problem, "Inferring groups")
    if fit is None or task.outputs < 2:
        log.info("infer_groups: the training examples are too few to show a shortcut.")
        return None
    guess = task.predictions(fit.scores).argmax(1)
    reader = _Reader(x, y, task.outputs, ATTRIBUTE_PENALTY)
    attribute = functional.one_hot(guess, task.outputs).double()
    for _ in range(ITERATIONS):
        attribute = reader.fit(attribute)
    if objection := _objection(x, y, attribute.argmax(1), reader.gap, guess != y, task):
        log.info("infer_groups found no shortcut: %s.", objection)
        return None
    found = {}
    for name, split in splits.items():
        targets = split.targets.cpu()
        found[name] = (reader.predict(features[name], targets).argmax(1) != targets).numpy()
    found["train"][rows] = (attribute.argmax(1) != y).numpy()
    return found


def _objection(
    x: Tensor, y: Tensor, attribute: Tensor, gap: float, errors: Tensor, task: Task
) -> str | None:
    """Why ``attribute`` is no shortcut, if it is none. ``errors`` are the linear model's."""
    atypical = attribute != y
    if not 2 * MIN_GROUP <= (count := int(atypical.sum())) <= MAX_ATYPICAL * len(y):
        return f"no minority of {2 * MIN_GROUP} or more examples looks like other classes"
    rate, other_rate = (float(errors[rows].double().mean()) for rows in (atypical, ~atypical))
    if gap < MIN_ATTRIBUTE_GAP or rate < max(MIN_ERRORS, ERROR_RATIO * other_rate):
        return "the examples that a linear model gets wrong do not stand apart from the others"
    reader = _Reader(x, attribute, task.outputs, CLASS_PENALTY)
    reader.fit(functional.one_hot(y, task.outputs).double())
    if reader.gap < max(MIN_CLASS_GAP, STANDARD_ERRORS / math.sqrt(count)):
        return (
            f"{count:,} examples look like another class, but a linear model finds too little "
            "else that tells their own. They may be mislabelled"
        )
    return None
