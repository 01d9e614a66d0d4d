"""The usual names of columns, from which their roles are guessed when no key names them.

Names are compared by their :func:`words`. In each tuple, an earlier name is preferred.
"""

import re
from collections.abc import Iterable

from riskrun.data.tables.dialect import name_key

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
SUBMITTED = ("target", "targets", "label", "labels", "y", "class")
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
#: Names of the column with what a model was asked. Rows with the same question are not independent.
QUESTIONS = ("question", "problem", "prompt", "query")
#: Columns of numbers that count or weigh the rows, and are never results.
BOOKKEEPING = ("weight", "weights", "sample weight", "fold", "split", "seed", "epoch", "trial")

#: The name of one class's probability. The regex group captures the class.
CLASS_PROBABILITY = re.compile(r"(?:probability|proba?)[_ .](?:class[_ .])?(.+)", re.I | re.S)
_ID = re.compile(
    r"(.* )?(ids?|idx|index|u?uid|qid|row|example|sample|image|file|filename|path|name|key|item)"
)
#: Ids of something other than an example, which normally repeat.
_OTHER_ID = re.compile(
    r"(class|label|category|target|group|fold|split|model|run|seed|epoch|batch|sample|trial) .*"
)

_LOSS = "loss|losses|error|errors|err|nll|mse|mae|rmse|wer|cer|brier|cross entropy|wrong|perplexity"
_SCORE = (
    r"acc|accuracy|scores?|correct|is right|exact match|em|f1|reward|rating|bleu|rouge\w*|chrf|auc"
    r"|pass(@\d+| at \d+)?|passed|solved|resolved|hit|success|win|iou|dice|precision|recall"
    r"|log ?(likelihood|probs?)"
)
#: Names of resources that an evaluation uses, which are often logged beside the result.
_USAGE = (
    r"tokens?|latency|time|timestamp|seconds|ms|duration|runtime|length|len|count|chars|words"
    r"|bytes|temperature|(cost|price) per \w+"
)


def words(name: str) -> str:
    """The name as lower-case words.

    >>> words("PassengerId"), words("y.true"), words(".pred_class")
    ('passenger id', 'y true', 'pred class')
    """
    return name_key(re.sub(r"\.|(?<=[a-z])(?=(Id|ID|Index|Label|Class|True|Pred)$)", " ", name))


def first_of(usual: Iterable[str], names: Iterable[str]) -> str | None:
    """The one of ``names`` that comes first among the ``usual`` names, if any is among them."""
    by_words = {words(name): name for name in reversed(list(names))}
    return next((by_words[key] for key in usual if key in by_words), None)


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(words(name)))


def is_other_id(name: str) -> bool:
    """Whether it numbers something other than the examples, as ``class_id`` and ``fold_id`` do."""
    return bool(_OTHER_ID.fullmatch(words(name)))


def is_example_id(name: str) -> bool:
    return is_id(name) and not is_other_id(name)


def _has_word(pattern: str, name: str) -> bool:
    return bool(re.search(rf"(^|[ ./:(])({pattern})($|[ ./:),@])", name_key(name)))


def is_loss(name: str) -> bool:
    """Whether it names a measure for which lower is better, as ``bert_nll`` does."""
    return _has_word(_LOSS, name)


def is_score(name: str) -> bool:
    """Whether it names a measure for which higher is better, as ``bert_acc`` does."""
    return _has_word(_SCORE, name) and not is_loss(name)


def is_measure(name: str) -> bool:
    return is_loss(name) or is_score(name)


def is_plain(name: str) -> bool:
    """Whether it names only a measure and no model, as ``loss``, ``acc`` and ``value`` do."""
    return bool(re.fullmatch(f"{_LOSS}|{_SCORE}|value", name_key(name)))


def is_usage(name: str) -> bool:
    """Whether it mentions a duration or a size, such as ``latency`` or ``tokens``."""
    return _has_word(_USAGE, name) and not is_measure(name)


def is_clearly_usage(name: str) -> bool:
    """Like :func:`is_usage`, but the name must end in such a word or a unit.

    ``time_net``, for example, may be a model.
    """
    ending = rf"\b({_USAGE}|s|sec|min|in|out|taken|spent|elapsed|used)( per \w+)?\W*$"
    return is_usage(name) and bool(re.search(ending, words(name)))
