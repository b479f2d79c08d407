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


class Resumable(transformers.TrainerCallback):
    """gpulease stops a job with SIGTERM. Finish the step, save a checkpoint, and stop."""

    def __init__(self):
        self.signalled = False
        signal.signal(signal.SIGTERM, self.note)

    def note(self, number, frame):
        self.signalled = True

    def on_train_begin(self, args, state, control, **kwargs):
        if state.global_step:
            print(f"resumed at step {state.global_step}", flush=True)

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step >= state.max_steps:
            control.should_save = False  # resumed from the last step, Trainer can take one more
        elif self.signalled:
            control.should_save = control.should_training_stop = True

    def on_save(self, args, state, control, **kwargs):
        saved = Path(args.output_dir, f"checkpoint-{state.global_step}")
        mark(saved / "whole", once=saved)
        # save_total_limit counts broken checkpoints too, so it could remove the only whole one.
        for other in set(saved.parent.glob("checkpoint-*")) - {saved}:
            shutil.rmtree(other)
        print(f"saved at step {state.global_step}", flush=True)


def flush(*paths):
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def mark(path, once):
    """Make an empty file once a folder is on the disk, so that even after a power cut it proves the folder whole."""
    flush(*once.rglob("*"), once, once.parent)
    path.touch()
    flush(path.parent)


def last_checkpoint(folder):
    whole = [path.parent for path in folder.glob("checkpoint-*/whole")]
    return max(whole, key=lambda path: int(path.name.removeprefix("checkpoint-")), default=None)


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal model's name or folder")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS", help="for a crash or a power cut")
    parser.add_argument("--resume", metavar="RUN", help="go on from the checkpoint of this stopped run")
    return parser.parse_args()


def main():
    given = options()
    run = given.resume or os.environ.get("GPULEASE_RUN") or uuid.uuid4().hex[:8]
    checkpoints = Path("checkpoints", run)  # not in out/, so that they stay on the host
    finished = Path("checkpoints", f"{run}.finished")
    if finished.exists():  # a run that is interrupted in its last moments is started once more
        shutil.rmtree(checkpoints, ignore_errors=True)
        print(f"The run {run} has finished already.")
        return
    checkpoint = last_checkpoint(checkpoints)
    if given.resume and not checkpoint:
        sys.exit(f"There is no checkpoint in {checkpoints}.")

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    numbers = random.Random(0).sample(range(1000), 1000)
    unseen, seen = numbers[:48], numbers[48:]
    trainer = transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(
            output_dir=str(checkpoints),
            max_steps=given.steps,
            learning_rate=2e-4,
            logging_steps=10,
            save_steps=given.save_every,
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
            report_to="none",
        ),
        train_dataset=[example(tokenizer, number) for number in seen],
        eval_dataset=[example(tokenizer, number) for number in unseen],
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
        processing_class=tokenizer,
        callbacks=[Resumable()],
    )
    print(f"Training {given.model} on {trainer.args.device}" + (f", from {checkpoint}." if checkpoint else "."))
    loss_before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    if trainer.state.global_step < given.steps:
        print(f"Stopped after step {trainer.state.global_step}. To go on in a new run, add: --resume {run}")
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
    mark(finished, once=Path("out"))
    shutil.rmtree(checkpoints)
    print(f"finished at step {metrics['steps']}")
    print(f"The loss on unseen numbers went from {loss_before:.2f} to {metrics['loss_after']:.2f}.")
    for number, answer in metrics["answers"].items():
        print(f"{number}: {answer}")


if __name__ == "__main__":
    main()
