"""What a column's name suggests that it holds."""

import re
from collections.abc import Iterable

from riskrun.data.reading.reader import name_key

TARGETS = (
    "true label",
    "y true",
    "ytrue",
    "true class",
    "true value",
    "target",
    "targets",
    "label",
    "labels",
    "ground truth",
    "truth",
    "true",
    "actual",
    "observed",
    "gold",
    "y test",
    "y",
    "class",
    "obs",
)
#: Names of a target that a competition's submission also gives to its predictions.
ANSWERS = ("target", "targets", "label", "labels", "y", "class")
PREDICTIONS = (
    "prediction",
    "pred label",
    "y pred",
    "ypred",
    "predicted label",
    "predicted class",
    "prediction label",
    "pred class",
    "predictions",
    "predicted",
    "pred",
    "preds",
    "y hat",
    "yhat",
    "forecast",
    "estimate",
    "predict",
    "fitted",
)
PROBABILITIES = (
    "probability",
    "confidence",
    "prob",
    "proba",
    "y prob",
    "y proba",
    "pred prob",
    "pred proba",
    "predicted probability",
    "prediction score",
    "probs",
    "y score",
    "conf",
)
MODELS = (
    "model",
    "model name",
    "model id",
    "system",
    "method",
    "algorithm",
    "classifier",
    "estimator",
    "learner",
    "learner id",
)
TASKS = ("task", "task name", "benchmark")
#: What a model was asked. The rows that share it are not independent.
QUESTIONS = ("question", "problem", "prompt", "query")
#: Numbers that count or weigh the rows.
BOOKKEEPING = ("weight", "weights", "sample weight", "fold", "split", "seed", "epoch", "trial")

CLASS_PROBABILITY = re.compile(r"(?:probability|proba?)[_ .](?:class[_ .])?(.+)", re.I | re.S)
ID = re.compile(
    r"(.* )?(ids?|idx|index|u?uid|qid|row|example|sample|image|file|filename|path|name|key|item)"
)
#: Ids of something other than an example, which repeat as a matter of course.
OTHER_ID = re.compile(
    r"(class|label|category|target|group|fold|split|model|run|seed|epoch|batch|sample|trial) .*"
)

_LOSS = "loss|losses|error|errors|err|nll|mse|mae|rmse|wer|cer|brier|cross entropy|wrong|perplexity"
_SCORE = (
    r"acc|accuracy|scores?|correct|is right|exact match|em|f1|reward|rating|bleu|rouge\w*|chrf|auc"
    r"|pass(@\d+| at \d+)?|passed|solved|resolved|hit|success|win|iou|dice|precision|recall"
    r"|log ?(likelihood|probs?)"
)
_EFFORT = (
    r"tokens?|latency|time|timestamp|seconds|ms|duration|runtime|length|len|count|chars|words"
    r"|bytes|temperature|(cost|price) per \w+"
)


def words(name: str) -> str:
    """``PassengerId``, ``y.true`` and ``.pred_class`` in lower case, with spaces."""
    return name_key(re.sub(r"\.|(?<=[a-z])(?=(Id|ID|Index|Label|Class|True|Pred)$)", " ", name))


def is_id(name: str) -> bool:
    return bool(ID.fullmatch(words(name)))


def _has(any_of: str, name: str) -> bool:
    return bool(re.search(rf"(^|[ ./:(])({any_of})($|[ ./:),@])", name_key(name)))


def is_loss(name: str) -> bool:
    return _has(_LOSS, name)


def is_plain_loss(name: str) -> bool:
    """A name that says only that this is the loss, and so names no model."""
    return bool(re.fullmatch(_LOSS, name_key(name)))


def is_plain(name: str) -> bool:
    """The same for a loss, a score or any value."""
    return bool(re.fullmatch(f"{_LOSS}|{_SCORE}|value", name_key(name)))


def is_score(name: str) -> bool:
    """Higher is better."""
    return _has(_SCORE, name) and not is_loss(name)


def is_effort(name: str) -> bool:
    """A size or a duration that was logged beside the result."""
    return _has(_EFFORT, name) and not (is_loss(name) or is_score(name))


def is_plain_effort(name: str) -> bool:
    """One that ends so, or in a unit. ``time_net`` may be a model."""
    ending = rf"\b({_EFFORT}|s|sec|min|in|out|taken|spent|elapsed|used)( per \w+)?\W*$"
    return is_effort(name) and bool(re.search(ending, words(name)))


def first_of(usual: Iterable[str], names: Iterable[str]) -> str | None:
    """The column whose name comes first among the ``usual`` ones."""
    by_key = {words(name): name for name in reversed(list(names))}
    return next((by_key[key] for key in usual if key in by_key), None)
