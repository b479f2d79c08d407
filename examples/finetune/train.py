# SPDX-License-Identifier: GPL-3.0-or-later
"""Teach a small language model to spell numbers, with Transformers' Trainer. The model and its figures go to out/."""

from __future__ import annotations

import argparse
import json
import os
import random
import shutil
import signal
import sys
import uuid
from pathlib import Path

import torch
import transformers

SMALL = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
SMALL += ["thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]


def spell(number):
    if number < 20:
        return SMALL[number]
    if number < 100:
        first, rest = TENS[number // 10 - 2], number % 10
    else:
        first, rest = f"{SMALL[number // 100]} hundred", number % 100
    return f"{first} {spell(rest)}" if rest else first


def question(number):
    return f"Digits: {' '.join(str(number))}. Words:"  # apart, so that each digit is a token


def example(tokenizer, number):
    """Only the answer counts towards the loss."""
    asked = tokenizer(question(number))["input_ids"]
    answer = [*tokenizer(f" {spell(number)}", add_special_tokens=False)["input_ids"], tokenizer.eos_token_id]
    return {"input_ids": asked + answer, "labels": [-100] * len(asked) + answer}


def ask(model, tokenizer, number):
    asked = tokenizer(question(number), return_tensors="pt").to(model.device)
    tokens = model.generate(**asked, max_new_tokens=8, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return tokenizer.decode(tokens[0, asked["input_ids"].shape[1] :], skip_special_tokens=True).strip()


class SaveOnSigterm(transformers.TrainerCallback):
    """gpulease stops a job with SIGTERM. Finish the step, save a checkpoint, and stop."""

    def __init__(self):
        self.signalled = False
        signal.signal(signal.SIGTERM, self.note)

    def note(self, number, frame):
        self.signalled = True

    def on_step_end(self, args, state, control, **kwargs):
        if self.signalled:
            control.should_save = control.should_training_stop = True


def last_checkpoint(folder):
    """The newest that is whole. Trainer writes its state last, so one that a power cut broke off has none."""
    whole = [path.parent for path in folder.glob("checkpoint-*/trainer_state.json") if path.stat().st_size]
    return max(whole, key=lambda path: int(path.name.removeprefix("checkpoint-")), default=None)


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal model's name or folder")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--resume", metavar="RUN", help="go on from the checkpoint of this stopped run")
    return parser.parse_args()


def main():
    given = options()
    run = given.resume or os.environ.get("GPULEASE_RUN") or uuid.uuid4().hex[:8]
    checkpoints = Path("checkpoints", run)  # not in out/, so that they stay on the host
    checkpoint = last_checkpoint(checkpoints)
    if given.resume and not checkpoint:
        sys.exit(f"There is no checkpoint in {checkpoints}.")

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    numbers = random.Random(0).sample(range(1000), 1000)
    unseen, seen = numbers[:48], numbers[48:]
    stopper = SaveOnSigterm()
    trainer = transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(
            output_dir=str(checkpoints),
            max_steps=given.steps,
            learning_rate=2e-4,
            logging_steps=10,
            save_steps=100,
            save_total_limit=2,
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
            report_to="none",
        ),
        train_dataset=[example(tokenizer, number) for number in seen],
        eval_dataset=[example(tokenizer, number) for number in unseen],
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
        processing_class=tokenizer,
        callbacks=[stopper],
    )
    print(f"Training {given.model} on {trainer.args.device}" + (f", from {checkpoint}." if checkpoint else "."))
    loss_before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    if trainer.state.global_step < given.steps:
        print(f"Stopped after step {trainer.state.global_step}. To go on, add: --resume {run}")
        sys.exit(128 + signal.SIGTERM)

    metrics = {
        "steps": trainer.state.global_step,
        "resumed_from": checkpoint and checkpoint.name,
        "loss_before": loss_before,
        "loss_after": trainer.evaluate()["eval_loss"],
        "answers": {number: ask(model, tokenizer, number) for number in unseen[:5]},
    }
    trainer.save_model("out/model")
    Path("out/metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    shutil.rmtree(checkpoints)
    print(f"The loss on unseen numbers went from {loss_before:.2f} to {metrics['loss_after']:.2f}.")
    for number, answer in metrics["answers"].items():
        print(f"{number}: {answer}")


if __name__ == "__main__":
    main()
