"""``RiskTrainer``, against float64 autograd of each unpadded example's loss as the model has it."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch.nn.utils.rnn import pad_sequence
from worker_support import on_two_workers

from riskrun import risks
from riskrun.errors import InputError
from riskrun.huggingface import RiskTrainer

pytestmark = pytest.mark.on_cpu
KINDS = ["causal", "seq2seq", "masked", "classes", "regression", "multi_label"]


def build(kind, dropout=0.0):
    torch.manual_seed(0)
    if kind == "causal":
        rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
        ends = {"bos_token_id": 0, "eos_token_id": 0}
        config = hf.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, **rates, **ends)
        return hf.GPT2LMHeadModel(config)
    if kind == "seq2seq":
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        config = hf.T5Config(vocab_size=20, dropout_rate=dropout, decoder_start_token_id=0, **sizes)
        return hf.T5ForConditionalGeneration(config)
    config = hf.BertConfig(
        vocab_size=20,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        initializer_range=0.5,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
        num_labels=1 if kind == "regression" else 3,
    )
    return (hf.BertForMaskedLM if kind == "masked" else hf.BertForSequenceClassification)(config)


def examples(kind, count):
    torch.manual_seed(1)
    rows = []
    for k in range(count):
        ids = torch.randint(1, 20, (4 + k % 4,))
        answer = ids.masked_fill(torch.arange(len(ids)) < k % 3, -100)  # after a prompt
        labels = {
            "seq2seq": ids[: 2 + k % 3].flip(0),
            "classes": torch.tensor(k % 3),
            "regression": torch.randn(()),
            "multi_label": torch.rand(3).round(),
        }.get(kind, answer)
        extra = {"weight": torch.tensor(1.0 + k % 4), "site": torch.tensor(k % 2)}
        rows.append({"input_ids": ids, "attention_mask": ids.sign(), "labels": labels, **extra})
    return rows


def collate(rows, label=-100):
    def padded(values, fill):
        return pad_sequence(values, True, fill) if values[0].ndim else torch.stack(values)

    return {k: padded([row[k] for row in rows], label * (k == "labels")) for k in rows[0]}


def losses_of(model, rows):
    def as_batch(x):
        return x[None].to(model.dtype) if x.is_floating_point() else x[None]

    keys = ["input_ids", "attention_mask", "labels"]
    return torch.stack([model(**{k: as_batch(row[k]) for k in keys}).loss for row in rows]).double()


def flat(tensors):
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


class Gradients(hf.TrainerCallback):
    """Seeds each step, and keeps its gradient."""

    def __init__(self):
        self.found = []

    def on_step_begin(self, args, state, control, **_):
        torch.manual_seed(state.global_step)

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.found.append(flat(p.grad for p in model.parameters()))


def trainer_of(model, rows, size=1, steps=5, arguments=None, **options):
    settings = {
        "per_device_train_batch_size": size,
        "per_device_eval_batch_size": 3,
        "gradient_accumulation_steps": steps,
        "train_sampling_strategy": "sequential",
        "num_train_epochs": 1,
        "learning_rate": 0,
        "max_grad_norm": 0,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "disable_tqdm": True,
    }
    arguments = hf.TrainingArguments("out", **settings | (arguments or {}))
    options = {"risk": "cvar_0.3", "data_collator": collate} | options
    return RiskTrainer(model, arguments, train_dataset=rows, eval_dataset=rows, **options)


def check(trainer, rows, batch, risk=None):
    """Train for an epoch, and compare each step and an evaluation with ``risk(model, rows)``."""
    risk = risk or (lambda model, rows: risks.CVaR(0.3)(losses_of(model, rows)))
    reference, gradients = copy.deepcopy(trainer.model).double().train(), Gradients()
    trainer.add_callback(gradients)
    trainer.train()
    logged = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    for step, (start, gradient, loss) in enumerate(
        zip(range(0, len(rows), batch), gradients.found, logged, strict=True)
    ):
        torch.manual_seed(step)
        expected = risk(reference, rows[start : start + batch])
        true = flat(torch.autograd.grad(expected, list(reference.parameters())))
        assert (gradient - true).norm() < 1e-5 * true.norm()
        assert loss == pytest.approx(expected.item(), rel=1e-5)
    metrics = trainer.evaluate()
    assert metrics["eval_loss"] == pytest.approx(risk(reference.eval(), rows).item(), rel=1e-5)
    return metrics


@pytest.mark.parametrize("kind", KINDS)
def test_micro_batches_of_one_with_dropout_and_a_short_last_step(kind):
    rows = examples(kind, 13)
    check(trainer_of(build(kind, 0.2), rows, 1, 8), rows, 8)


@pytest.mark.parametrize("kind", KINDS)
def test_padding_changes_no_examples_loss(kind):
    rows, model = examples(kind, 11), build(kind)
    metrics = check(trainer_of(model, rows, 4, 2), rows, 8)
    assert metrics["eval_mean_loss"] == pytest.approx(losses_of(model, rows).mean().item(), 1e-5)


def test_padding_that_has_labels_is_left_out():
    rows = examples("causal", 8)
    check(trainer_of(build("causal"), rows, 4, 2, data_collator=lambda r: collate(r, 0)), rows, 8)


def test_gradient_checkpointing_with_dropout():
    rows = examples("causal", 5)
    arguments = {"activation_checkpointing": True, "torch_empty_cache_steps": 1}
    check(trainer_of(build("causal", 0.2), rows, arguments=arguments), rows, 5)


def test_summed_tokens_and_a_text_with_no_label():
    rows = examples("causal", 6)
    rows[2]["labels"] = torch.full_like(rows[2]["labels"], -100)

    def risk(model, rows):
        counts = torch.stack([(row["labels"][1:] != -100).sum() for row in rows])
        labelled = [row for row, count in zip(rows, counts, strict=True) if count]
        return risks.CVaR(0.3)(losses_of(model, labelled) * counts[counts > 0])

    check(trainer_of(build("causal"), rows, 2, 3, per_token=False), rows, 6, risk)


def test_weights_and_groups():
    rows, name = examples("classes", 9), "group_max+cvar_0.5"

    def risk(model, rows):
        return risks.parse(name)(
            losses_of(model, rows), *map(collate(rows).get, ["weight", "site"])
        )

    trainer = trainer_of(build("classes"), rows, 2, 3, risk=name, weight="weight", group="site")
    check(trainer, rows, 6, risk)
    unlabelled = [{k: v for k, v in row.items() if k != "labels"} for row in rows]
    prediction = trainer.predict(unlabelled)
    assert prediction.predictions.shape == (9, 3) and "test_loss" not in prediction.metrics


@pytest.mark.parametrize("own", [False, True])
def test_label_smoothing_and_a_loss_of_ones_own(own):
    rows = examples("classes", 6)

    def smoothed(outputs, labels, num_items_in_batch=None):
        return F.cross_entropy(outputs.logits, labels, reduction="none", label_smoothing=0.2)

    def risk(model, rows):
        batch = collate(rows)
        outputs = model(batch["input_ids"], batch["attention_mask"])
        return risks.CVaR(0.3)(smoothed(outputs, batch["labels"]))

    options = (
        {"compute_loss_func": smoothed} if own else {"arguments": {"label_smoothing_factor": 0.2}}
    )
    check(trainer_of(build("classes"), rows, 2, 3, **options), rows, 6, risk)


def test_a_resumed_run_ends_with_the_same_weights():
    rows, ends = examples("causal", 11), []
    arguments = {"learning_rate": 0.01, "num_train_epochs": 2, "train_sampling_strategy": "random"}
    arguments |= {"save_strategy": "steps", "save_steps": 2}
    for checkpoint in (None, "out/checkpoint-2"):
        trainer = trainer_of(build("causal", 0.2), rows, 1, 4, arguments)
        trainer.train(resume_from_checkpoint=checkpoint)
        ends.append(flat(trainer.model.parameters()))
    assert torch.equal(*ends) and not torch.equal(ends[0], flat(build("causal").parameters()))


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def check_across_workers(rank):
    os.environ["MASTER_PORT"] = "0"  # unused: the group has met already
    for count, size, steps in [(13, 2, 2), (7, 1, 2), (7, 2, 1)]:
        rows = examples("causal", count)
        trainer = trainer_of(build("causal"), rows, size, steps)
        assert trainer.args.world_size == 2
        check(trainer, rows, 2 * size * steps)
    rows = examples("causal", 28)[::4]  # of one length, as a stream's batches are concatenated
    check(trainer_of(build("causal"), Stream(rows), 1, 2, {"max_steps": 2}), rows, 4)


def test_two_workers_count_no_example_twice():
    on_two_workers(check_across_workers)


def test_what_it_cannot_serve_is_refused_by_name():
    rows = examples("causal", 4)
    penalised = build("causal")
    penalised.register_forward_hook(lambda _, __, out: out.__setitem__("loss", out.loss + 0.01))
    flattened = hf.DataCollatorWithFlattening()
    for message, model, options in [
        ("cannot split the loss of GPT2LMHeadModel", penalised, {}),
        ("packed texts", None, {"size": 2, "data_collator": flattened}),
        ("one loss per example", None, {"compute_loss_func": lambda out, *_, **__: out[0].mean()}),
        ("no numeric column 'height'", None, {"weight": "height"}),
        ("group=", None, {"risk": "group_max"}),
        ("no gradient", None, {"risk": "exceedance"}),
        ("ddp_static_graph", None, {"arguments": {"ddp_static_graph": True}}),
        ("has no tail", None, {"steps": 1}),
        ("LOMO", None, {"arguments": {"optim": "adalomo"}}),
        ("no effect", None, {"compute_loss_func": print, "per_token": False}),
    ]:
        with pytest.raises(InputError, match=message):
            trainer_of(model or build("causal"), rows, **options).train()

    class Own(RiskTrainer):
        def compute_loss(self, *args, **kwargs):
            return 0

    with pytest.raises(InputError, match="subclass's compute_loss"):
        Own(penalised, hf.TrainingArguments("out", use_cpu=True))
