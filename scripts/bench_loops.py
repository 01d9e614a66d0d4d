"""What an exact risk costs in Hugging Face's Trainer: CPU time for a step of distilgpt2.

usage: bench_loops.py DIR

DIR holds banking77.csv.xz. Both trainers run the same batches of 32 texts, on one thread.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
import transformers

from riskrun.huggingface import RiskTrainer

MODEL, BATCH, STEPS = "distilbert/distilgpt2", 32, 3


class Clock(transformers.TrainerCallback):
    """Each step's CPU time, without the optimiser's update."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_begin(self, *args: object, **kwargs: object) -> None:
        self.start = time.process_time()

    def on_pre_optimizer_step(self, *args: object, **kwargs: object) -> None:
        self.times.append(time.process_time() - self.start)


def seconds_per_step(texts: list[str], size: int, risk: str | None) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, use_kernels=False)
    with tempfile.TemporaryDirectory() as folder:
        args = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=BATCH // size,
            num_train_epochs=1,
            max_grad_norm=0,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
        )
        collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        parts = model, args, collator, [tokenizer(text) for text in texts]
        trainer = RiskTrainer(*parts, risk=risk) if risk else transformers.Trainer(*parts)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(clock := Clock())
        trainer.train()
    return statistics.median(clock.times)


def main(folder: str) -> None:
    torch.set_num_threads(1)
    table = pd.read_csv(Path(folder, "banking77.csv.xz"))
    texts = table["text"].sample(BATCH * STEPS, random_state=0).tolist()
    for size in (1, 8):
        plain = seconds_per_step(texts, size, None)
        print(f"Micro-batches of {size}: Trainer takes {plain:.1f} s a step", flush=True)
        for risk in ("cvar_0.1", "extremile_2"):
            print(f"  {risk}: {seconds_per_step(texts, size, risk) / plain:.2f} times", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
