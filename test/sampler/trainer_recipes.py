"""The recipes of docs/datasets.md, on each of two ranks. test_trainers.py starts it.

Each recipe trains for three epochs and returns the indices that this rank saw, in order. It saves a
checkpoint after STOP batches, and with `resume` it starts from that one.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from targets import finish_rank
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import torch_multinomial as tm

SIZE, BATCH, EPOCHS = 64, 4, 3
BATCHES = SIZE // 2 // BATCH
STOP = BATCHES + 3
DATASET = list(range(SIZE))


def make_sampler(num_replicas=None):
    return tm.WeightedRandomSampler([1] * SIZE, SIZE, False, seed=5, num_replicas=num_replicas)


def set_epoch(sampler, epoch):
    """A program that was written for torch's sampler makes no such call."""
    if getattr(sampler, "seed", None) is not None:
        sampler.set_epoch(epoch)


def torchrun(folder, resume, sampler):
    loader = StatefulDataLoader(DATASET, BATCH, sampler=sampler)
    seen, first_epoch = [], 0
    folder.mkdir(exist_ok=True)
    if resume:
        first_epoch, state = torch.load(folder / "state")
        loader.load_state_dict(state)
    for epoch in range(first_epoch, EPOCHS):
        set_epoch(sampler, epoch)
        for batch in loader:
            seen += batch.tolist()
            if not resume and len(seen) == STOP * BATCH and dist.get_rank() == 0:
                torch.save((epoch, loader.state_dict()), folder / "state")
    return seen


def lightning(folder, resume, sampler):
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def train_dataloader(self):
            return StatefulDataLoader(DATASET, batch_size=BATCH, sampler=sampler)

        def training_step(self, batch):
            seen.extend(batch.tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", every_n_train_steps=STOP, save_top_k=-1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=EPOCHS,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), ckpt_path=folder / f"step={STOP}.ckpt" if resume else None)
    return seen


def accelerate(folder, resume, sampler):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader(DATASET, BATCH, sampler=sampler))
    first_epoch, done = divmod(STOP if resume else 0, BATCHES)
    seen = []
    for epoch in range(first_epoch, EPOCHS):
        batches = accelerator.skip_first_batches(loader, done) if done else loader
        batches.set_epoch(epoch)
        set_epoch(sampler, epoch)
        done = 0
        for batch in batches:
            seen += batch.tolist()
    return seen


def transformers(folder, resume, sampler):
    import transformers

    seen = []

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def forward(self, index):
            seen.extend(index.tolist())
            return {"loss": self.weight.sum()}

    class WeightedTrainer(transformers.Trainer):
        def _get_train_sampler(self, dataset=None):
            return sampler

    class SetEpoch(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            set_epoch(sampler, int(state.epoch))

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        save_steps=STOP,
        save_only_model=True,
        disable_tqdm=True,
    )
    dataset = [{"index": index} for index in DATASET]
    trainer = WeightedTrainer(Model(), arguments, train_dataset=dataset, callbacks=[SetEpoch()])
    trainer.train(str(folder / f"checkpoint-{STOP}") if resume else None)
    return seen


def by_epoch(seen):
    """What both ranks saw, with a row for each epoch."""
    ranks = [None, None]
    dist.all_gather_object(ranks, seen)
    return torch.tensor(ranks).view(2, EPOCHS, -1).transpose(0, 1).flatten(1)


def assert_whole_passes(seen):
    epochs = by_epoch(seen)
    assert epochs.sort().values.tolist() == [DATASET] * EPOCHS, epochs
    assert len(epochs.unique(dim=0)) == EPOCHS


def check_fabric_shards_once():
    import lightning

    class Subclass(tm.WeightedRandomSampler):
        pass

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    sharding = [make_sampler(2), Subclass([1] * SIZE, SIZE, False, num_replicas=2)]
    for sampler in [*sharding, make_sampler()]:
        loader = fabric.setup_dataloaders(DataLoader(DATASET, BATCH, sampler=sampler))
        assert_whole_passes([int(one) for _ in range(EPOCHS) for batch in loader for one in batch])


def check_recipe(train, folder, num_replicas):
    whole = train(folder, False, make_sampler(num_replicas))
    assert_whole_passes(whole)
    resumed = train(folder, True, make_sampler(num_replicas))
    assert resumed == whole[STOP * BATCH :], (resumed, whole)


def check_change_of_import(train, folder):
    """How many indices each rank sees in an epoch, and how many distinct ones all see together."""
    views = []
    for kind in (torch.utils.data.WeightedRandomSampler, tm.WeightedRandomSampler):
        torch.manual_seed(0)
        epochs = by_epoch(train(folder / kind.__module__, False, kind([1] * SIZE, SIZE, False)))
        views.append(
            (epochs.shape, [len(one.unique()) for one in epochs], len(epochs.unique(dim=0)))
        )
    assert views[0] == views[1], views


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    dist.init_process_group("gloo")
    if name == "fabric":
        check_fabric_shards_once()
    else:
        check_recipe(globals()[name], folder, 2 if name in ("torchrun", "lightning") else None)
        check_change_of_import(globals()[name], folder)
    finish_rank()
