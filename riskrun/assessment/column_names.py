"""What a column's name suggests that it holds."""

import re
from collections.abc import Iterable

from riskrun.data.reader import name_key

TARGETS = (
    *("true label", "y true", "ytrue", "true class", "true value", "target", "targets", "label"),
    *("labels", "ground truth", "truth", "true", "actual", "observed", "gold", "y test", "y"),
    "class",
)
PREDICTIONS = (
    *("prediction", "pred label", "y pred", "ypred", "predicted label", "predicted class"),
    *("prediction label", "pred class", "predictions", "predicted", "pred", "preds", "y hat"),
    *("yhat", "forecast", "estimate"),
)
PROBABILITIES = (
    *("probability", "confidence", "prob", "proba", "y prob", "y proba", "pred prob"),
    *("pred proba", "predicted probability", "prediction score", "probs", "y score", "conf"),
)
MODELS = ("model", "model name", "model id", "system", "method")
TASKS = ("task", "task name", "benchmark")
#: Numbers that count or weigh the rows.
BOOKKEEPING = ("weight", "weights", "sample weight", "fold", "split", "seed", "epoch", "trial")

CLASS_PROBABILITY = re.compile(r"(?:probability|proba?)[_ .](.+)", re.I | re.S)
ID = re.compile(
    r"(.* )?(ids?|idx|index|uuid|row|example|sample|image|file|filename|path|name|key|item)"
)
#: Ids of something other than an example, which repeat as a matter of course.
OTHER_ID = re.compile(
    r"(class|label|category|target|group|fold|split|model|run|seed|epoch|batch|sample|trial) .*"
)

_LOSS = "loss|losses|error|errors|err|nll|mse|mae|rmse|wer|cer|brier|cross entropy|wrong|perplexity"
_SCORE = (
    r"acc|accuracy|scores?|correct|is right|exact match|em|f1|reward|rating|bleu|rouge\w*|chrf|auc"
    r"|pass(@\d+| at \d+)?|passed|success|win|iou|dice|precision|recall|log ?(likelihood|probs?)"
)
_EFFORT = (
    r"tokens?|latency|time|timestamp|seconds|ms|duration|runtime|length|len|count|chars|words"
    r"|bytes|temperature"
)


def _has(words: str, name: str) -> bool:
    return bool(re.search(rf"(^|[ ./:(])({words})($|[ ./:),@])", name_key(name)))


def is_loss(name: str) -> bool:
    return _has(_LOSS, name)


def is_plain_loss(name: str) -> bool:
    """A name that says only that this is the loss, and so names no model."""
    return bool(re.fullmatch(_LOSS, name_key(name)))


def is_score(name: str) -> bool:
    """Higher is better."""
    return _has(_SCORE, name) and not is_loss(name)


def is_effort(name: str) -> bool:
    """A size or a duration that was logged beside the result."""
    return _has(_EFFORT, name) and not (is_loss(name) or is_score(name))


def first_of(usual: Iterable[str], names: Iterable[str]) -> str | None:
    """The column whose name comes first among the ``usual`` ones."""
    by_key = {name_key(name): name for name in reversed(list(names))}
    return next((by_key[key] for key in usual if key in by_key), None)
