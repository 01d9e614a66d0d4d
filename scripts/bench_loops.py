"""What an exact risk costs in Hugging Face's Trainer: CPU time for a step of distilgpt2.

usage: bench_loops.py DIR

DIR holds banking77.csv.xz. The trainers take turns on the same batches, on one thread.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

from riskrun.huggingface import RiskTrainer

MODEL, BATCH, ROUNDS = "distilbert/distilgpt2", 20, 3
RISKS = ("cvar_0.1", "extremile_2")


class Clock(transformers.TrainerCallback):
    """A step's CPU time, without the optimiser's update."""

    def on_step_begin(self, *args: object, **kwargs: object) -> None:
        self.start = time.process_time()

    def on_pre_optimizer_step(self, *args: object, **kwargs: object) -> None:
        self.seconds = time.process_time() - self.start


def seconds_of(trainer: transformers.Trainer) -> float:
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.add_callback(clock := Clock())
    trainer.train()
    return clock.seconds


def main(folder: str, scratch: str) -> None:
    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, use_kernels=False)
    texts = pd.read_csv(Path(folder, "banking77.csv.xz"))["text"]
    kinds = [transformers.Trainer, *(partial(RiskTrainer, risk=risk) for risk in RISKS)]
    for size in (1, 5):
        args = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=BATCH // size,
            max_steps=1,
            optim="sgd",
            max_grad_norm=0,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
        )
        seconds = np.empty((len(kinds), ROUNDS))
        for seed in range(ROUNDS):
            batch = [tokenizer(text) for text in texts.sample(BATCH, random_state=seed)]
            seconds[:, seed] = [seconds_of(kind(model, args, collator, batch)) for kind in kinds]
        print(f"Micro-batches of {size}: Trainer takes {np.median(seconds[0]):.1f} s")
        for risk, ratios in zip(RISKS, seconds[1:] / seconds[0], strict=True):
            print(f"  {risk}: {np.median(ratios):.2f} times, of {ratios.round(2)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], scratch)
