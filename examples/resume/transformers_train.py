# SPDX-License-Identifier: GPL-3.0-or-later
"""Transformers' Trainer in one process, saving on SIGTERM and resuming. The model is tiny, and needs no download."""

import argparse
import os
import shutil
import signal
import sys
import uuid
from pathlib import Path

import torch
import transformers

CHECKPOINTS = Path("checkpoints", os.environ.get("GPULEASE_RUN") or uuid.uuid4().hex)


class Resumable(transformers.TrainerCallback):
    """Saves and stops after the step in which SIGTERM came, and marks each checkpoint once it is on the disk."""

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
        saved = CHECKPOINTS / f"checkpoint-{state.global_step}"
        for path in [*saved.iterdir(), saved]:
            flush(path)
        (saved / "whole").touch()
        flush(saved)
        flush(CHECKPOINTS)
        # save_total_limit counts broken checkpoints too, so it could remove the only whole one.
        for other in set(CHECKPOINTS.glob("checkpoint-*")) - {saved}:
            shutil.rmtree(other)
        print(f"saved at step {state.global_step}", flush=True)


def flush(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def last_checkpoint():
    """None on the first start."""
    whole = [str(mark.parent) for mark in CHECKPOINTS.glob("checkpoint-*/whole")]
    return max(whole, key=lambda path: int(path.rpartition("-")[2]), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    given = parser.parse_args()

    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    counting = [(first + stride * torch.arange(16)) % 64 for first in range(64) for stride in range(1, 5)]
    trainer = transformers.Trainer(
        model=transformers.GPT2LMHeadModel(config),
        args=transformers.TrainingArguments(
            output_dir=str(CHECKPOINTS),
            max_steps=given.steps,
            save_steps=given.save_every,
            learning_rate=1e-3,
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
            report_to="none",
        ),
        train_dataset=[{"input_ids": tokens, "labels": tokens} for tokens in counting],
        callbacks=[Resumable()],
    )
    trainer.train(resume_from_checkpoint=last_checkpoint())
    if trainer.state.global_step < given.steps:  # train() also returns when it was stopped
        sys.exit(128 + signal.SIGTERM)

    trainer.save_model("out/model")
    print(f"finished at step {trainer.state.global_step}")


if __name__ == "__main__":
    main()
