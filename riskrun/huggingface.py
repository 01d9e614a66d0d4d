"""A Hugging Face ``Trainer`` that minimises a risk of the examples' losses."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from riskrun import risks
from riskrun.errors import InputError, require_extra
from riskrun.risks.accumulation import Part

if TYPE_CHECKING:
    from transformers import Trainer
else:
    require_extra("accelerate", "transformers", "RiskTrainer")
    Trainer = require_extra("transformers", "transformers", "RiskTrainer").Trainer

#: The label of a token that has no loss.
IGNORED = -100
_OWN_LOSS = "Give compute_loss_func, a function that returns one loss per example."


class RiskTrainer(Trainer):
    """A ``Trainer`` whose step follows the gradient of the ``risk`` of its whole batch.

    That batch is all accumulated micro-batches of all workers. The logged ``loss`` is its risk, and
    ``eval_loss`` is the risk of the whole evaluation set.

    A text's loss is the mean over its labelled tokens, or their sum if ``per_token`` is false. For
    a loss of your own, give a ``compute_loss_func`` that returns one loss per example. ``weight``
    and ``group`` name the datasets' columns of sample weights and of integer groups.
    """

    def __init__(
        self,
        *args: Any,
        risk: risks.Risk | str = "cvar_0.1",
        per_token: bool = True,
        weight: str | None = None,
        group: str | None = None,
        **kwargs: Any,
    ) -> None:
        (self.risk,) = risks.resolve([risk])
        risks.require_gradient(self.risk)
        if self.risk.needs_groups and group is None:
            raise InputError(f"{self.risk} needs groups. Name their column with group=.")
        self.per_token, self.weight, self.group = per_token, weight, group
        #: This step's micro-batches so far.
        self._window: list[Mapping] = []
        #: If positive, how many examples the workers' last micro-batches have, without repeats.
        self._remainder = 0
        #: Each example's loss, weight and group, while an evaluation lasts.
        self._evaluated: list[tuple] = []
        super().__init__(*args, **kwargs)
        self._refuse_unsupported()

    def _refuse_unsupported(self) -> None:
        args, launch = self.args, self.accelerator.distributed_type.value
        unsupported = {
            launch: launch != "NO" and not launch.startswith("MULTI_"),
            "tensor, context or sequence parallelism": (
                getattr(self.accelerator, "parallelism_config", None) is not None
                or getattr(self, "is_distributed_loading_by_transformers", False)
            ),
            "ddp_static_graph": getattr(args, "ddp_static_graph", False),
            "LOMO, which updates the weights in each backward pass": "lomo" in args.optim,
            "use_liger_kernel, which computes no logits": args.use_liger_kernel,
            "predict_with_generate": getattr(args, "predict_with_generate", False),
        }
        for name, is_used in unsupported.items():
            if is_used:
                raise InputError(f"RiskTrainer does not support {name}.")
        batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        if batch == 1 and self.train_dataset is not None and self.risk.name != "mean":
            raise InputError(
                f"A step of one example has no tail, so it cannot follow {self.risk}. Raise "
                "gradient_accumulation_steps."
            )
        if type(self).compute_loss is not RiskTrainer.compute_loss:
            raise InputError(
                f"RiskTrainer does not train on a subclass's compute_loss. {_OWN_LOSS}"
            )
        if self.compute_loss_func and (args.label_smoothing_factor or not self.per_token):
            raise InputError(
                "label_smoothing_factor and per_token have no effect on your compute_loss_func."
            )

    def _set_signature_columns_if_needed(self) -> None:
        """Keep the weights and groups among the columns that the model does not take."""
        super()._set_signature_columns_if_needed()
        kept = self._signature_columns
        kept += [name for name in {self.weight, self.group} if name and name not in kept]

    def get_batch_samples(
        self, epoch_iterator: Iterator, num_batches: int, device: torch.device
    ) -> tuple[list, None]:
        self._window, batches = [], []
        for batch in islice(epoch_iterator, num_batches):
            batches.append(batch)
            state = self.accelerator.gradient_state
            self._remainder = state.remainder if state.end_of_dataloader else 0
        return batches, None

    def training_step(
        self, model: nn.Module, inputs: Mapping, num_items_in_batch: Any = None
    ) -> Tensor:
        """Collect a step's micro-batches, and back-propagate all of them at the last."""
        self._window.append(inputs)
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)
        window, self._window = self._window, []
        model.train()
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()

        def loss_of(index: int) -> Part:
            with self.compute_loss_context_manager():
                (losses, weights, groups), _ = self._forward(model, window[index])
            if index == len(window) - 1 and self._remainder > 0 and self.args.world_size > 1:
                # Accelerate ends an epoch with repeats, to give every worker as many examples.
                new = self._remainder - self.args.process_index * len(losses)
                weights = weights * (torch.arange(len(losses), device=weights.device) < new)
            return losses, weights, groups

        value = risks.backward(
            self.risk, loss_of, range(len(window)), model=model, backward=self.accelerator.backward
        )
        every = self.args.torch_empty_cache_steps
        if every and self.state.global_step % every == 0:
            torch.accelerator.empty_cache()
        return value.to(self.args.device)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Report the risk of all examples as the ``loss``, and their mean as ``mean_loss``."""
        self._evaluated = []
        output = super().evaluation_loop(
            dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        )
        if self._evaluated:
            losses, weights, groups = zip(*self._evaluated, strict=True)
            sample = risks.Sample(losses, weights, groups if self.group else None)
            output.metrics[f"{metric_key_prefix}_loss"] = float(self.risk(sample))
            output.metrics[f"{metric_key_prefix}_mean_loss"] = float(risks.Mean()(sample))
        return output

    def prediction_step(self, model: nn.Module, inputs: Mapping, *args: Any, **kwargs: Any) -> Any:
        if any(inputs.get(name) is None for name in self.label_names):
            inputs = self._model_inputs(inputs)  # they go straight to the model
        return super().prediction_step(model, inputs, *args, **kwargs)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Mapping,
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        """Record an evaluation batch's losses, and return their mean. Training does not call it."""
        (losses, weights, groups), outputs = self._forward(model, inputs)
        groups = torch.zeros(len(losses)) if groups is None else groups
        rows = list(zip(losses.tolist(), weights.tolist(), groups.tolist(), strict=True))
        self._evaluated += self.accelerator.gather_for_metrics(rows, use_gather_object=True)
        return (losses.mean(), outputs) if return_outputs else losses.mean()

    def _model_inputs(self, inputs: Mapping) -> dict[str, Any]:
        extra = {self.weight, self.group} - {*self.label_names}
        return {name: value for name, value in inputs.items() if name not in extra}

    def _forward(self, model: nn.Module, inputs: Mapping) -> tuple[Part, Any]:
        """A micro-batch's losses, weights and groups, and the model's outputs."""
        inputs = self._prepare_inputs(inputs)
        weights, groups = (_column(inputs, name) for name in (self.weight, self.group))
        inputs = self._model_inputs(inputs)
        labels = inputs.get("labels")
        config = getattr(self.model, "config", None)
        is_seq2seq = getattr(config, "is_encoder_decoder", False)
        is_causal = not is_seq2seq and getattr(self.model, "can_generate", bool)()
        if is_causal and _is_packed(inputs):
            raise InputError("RiskTrainer does not support packed texts. Give each its own row.")

        if self.compute_loss_func is None:
            outputs = model(**inputs)
            mask = inputs.get("decoder_attention_mask" if is_seq2seq else "attention_mask")
            losses, counted = self._model_losses(outputs, labels, mask, is_causal)
        else:
            if not is_seq2seq:  # whose decoder's inputs are made from the labels
                inputs.pop("labels", None)
            outputs = model(**inputs)
            losses, counted = self._own_losses(outputs, labels)
        weights = counted if weights is None else counted * weights.to(counted.device)
        return (losses, weights, groups), outputs

    def _own_losses(self, outputs: Any, labels: Any) -> tuple[Tensor, Tensor]:
        """The user's losses, and which examples have a label."""
        losses = self.compute_loss_func(outputs, labels, num_items_in_batch=None)
        has_labels = isinstance(labels, Tensor)
        if losses.ndim != 1 or (has_labels and len(losses) != len(labels)):
            raise InputError(
                "compute_loss_func must return one loss per example, and returned the shape "
                f"{tuple(losses.shape)}. Compute the losses with reduction='none'."
            )
        if not has_labels or labels.is_floating_point():
            return losses, torch.ones_like(losses, dtype=torch.bool)
        return losses, (labels != IGNORED).reshape(len(labels), -1).any(1).to(losses.device)

    def _model_losses(
        self, outputs: Any, labels: Any, mask: Tensor | None, is_causal: bool
    ) -> tuple[Tensor, Tensor]:
        """The model's loss for each example, and which examples have a label.

        A model returns only the batch's mean loss. So its terms are computed again from the logits,
        and refused unless they have that mean.
        """
        refusal = InputError(
            f"RiskTrainer cannot split the loss of {type(self.model).__name__} by example. It "
            "needs `labels`, and a model that returns `logits` and their plain cross-entropy or "
            f"squared error as `loss`, with no other term. {_OWN_LOSS}"
        )
        if labels is None or not (
            isinstance(outputs, Mapping) and {"loss", "logits"} <= {*outputs}
        ):
            raise refusal
        logits, reported = outputs["logits"], outputs["loss"].detach()
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        labels = labels.to(logits.device)
        problem = getattr(getattr(self.model, "config", None), "problem_type", None)

        if labels.numel() == logits.numel():
            is_binary = problem == "multi_label_classification"
            loss = F.binary_cross_entropy_with_logits if is_binary else F.mse_loss
            plain = terms = loss(logits, labels.to(logits).view_as(logits), reduction="none")
            labelled = counted = torch.ones_like(terms, dtype=torch.bool)
        elif labels.numel() == logits[..., 0].numel() and not labels.is_floating_point():
            labels = labels.reshape(len(logits), -1).long()
            is_causal = is_causal and logits.ndim == 3
            if is_causal:  # each position predicts the next token
                labels = F.pad(labels[:, 1:], (0, 1), value=IGNORED)
            log_chances = logits.reshape(*labels.shape, -1).log_softmax(-1)
            plain = F.nll_loss(log_chances.flatten(0, 1), labels.flatten(), reduction="none")
            plain = terms = plain.view_as(labels)
            if smoothing := self.args.label_smoothing_factor:
                terms = plain.lerp(-log_chances.mean(-1), smoothing)
            labelled = counted = labels != IGNORED
            if logits.ndim == 3 and mask is not None and mask.shape == labels.shape:
                mask = mask.to(labels.device) != 0
                counted = labelled & mask & (mask.roll(-1, 1) if is_causal else True)
        else:
            raise refusal

        tolerance = max(1e-4, 8 * torch.finfo(reported.dtype).eps)
        gap = (plain.detach().sum() / labelled.sum() - reported.to(plain.device)).abs()
        if reported.ndim == 0 and gap > tolerance * (1 + reported.abs().item()):
            raise refusal
        terms, counted = (x.reshape(len(logits), -1) for x in (terms, counted))
        sums, counts = torch.where(counted, terms, 0).sum(1), counted.sum(1)
        is_summed = logits.ndim == 3 and not self.per_token
        return sums if is_summed else sums / counts.clamp(min=1), counts > 0


def _is_packed(inputs: Mapping) -> bool:
    """Whether a row holds several texts, each with positions that start from 0."""
    positions, mask = inputs.get("position_ids"), inputs.get("attention_mask")
    if positions is None or positions.ndim != 2:
        return False
    starts = positions == 0
    if mask is not None and mask.shape == starts.shape:
        starts &= mask != 0
    return bool(starts.sum(1).max() > 1)


def _column(inputs: Mapping, name: str | None) -> Tensor | None:
    if name is not None and not isinstance(inputs.get(name), Tensor):
        raise InputError(
            f"The batch has no numeric column {name!r}, only {', '.join(inputs)}. Each dataset "
            "needs it, and the collator must keep it. Write groups as integers."
        )
    return None if name is None else inputs[name]
