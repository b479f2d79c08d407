# SPDX-License-Identifier: GPL-3.0-or-later
"""Lightning's Trainer on one device, saving on SIGTERM and resuming."""

import argparse
import os
import signal
import sys
import uuid
from pathlib import Path

import lightning
import torch
from lightning.pytorch.utilities.exceptions import SIGTERMException

CHECKPOINT = Path("checkpoints", os.environ.get("GPULEASE_RUN") or uuid.uuid4().hex, "last.ckpt")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = [torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 1)]
        self.layers = torch.nn.Sequential(*layers)

    def train_dataloader(self):
        """Lightning does not restore an ordinary loader's place in the data, so begin at the restored step."""
        for step in range(self.trainer.global_step, self.trainer.max_steps):
            inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(step))
            yield inputs, inputs.sum(1, keepdim=True).sin()

    def training_step(self, batch, index):
        torch.manual_seed(self.global_step)  # nor does it restore the random state, which dropout uses
        inputs, wanted = batch
        return torch.nn.functional.mse_loss(self.layers(inputs), wanted)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Resumable(lightning.Callback):
    """Saves every few steps, and on SIGTERM, which Lightning turns into an exception between two steps."""

    def __init__(self, every):
        self.every = every

    def on_train_start(self, trainer, module):
        if trainer.global_step:
            print(f"resumed at step {trainer.global_step}", flush=True)

    def on_train_batch_end(self, trainer, module, *batch):
        if trainer.global_step % self.every == 0 or trainer.global_step == trainer.max_steps:
            save(trainer)

    def on_exception(self, trainer, module, exception):
        if isinstance(exception, SIGTERMException):  # any other may have come in the middle of a step
            save(trainer)


def save(trainer):
    """The last checkpoint is replaced only by one that is whole, and on the disk."""
    partial = CHECKPOINT.with_suffix(".partial")
    trainer.save_checkpoint(partial, weights_only=False)
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    partial.replace(CHECKPOINT)
    print(f"saved at step {trainer.global_step}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--save-every", type=int, default=500, metavar="STEPS")
    given = parser.parse_args()

    torch.manual_seed(0)
    model = Model()
    trainer = lightning.Trainer(
        devices=1,
        max_steps=given.steps,
        callbacks=[Resumable(given.save_every)],
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
    )
    try:
        trainer.fit(model, ckpt_path=CHECKPOINT if CHECKPOINT.exists() else None)
    except SIGTERMException:  # left alone, it exits with 0
        sys.exit(128 + signal.SIGTERM)

    Path("out").mkdir(exist_ok=True)
    torch.save(model.state_dict(), "out/model.pt")
    print(f"finished at step {trainer.global_step}")


if __name__ == "__main__":
    main()
