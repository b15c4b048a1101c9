"""The recipes of docs/datasets.md, on each of two ranks. test_trainers.py starts it.

Each recipe trains for three epochs and returns the indices that this rank saw, in order. It saves a
checkpoint after STOP batches, and with `resume` it starts from that one.
"""

import sys
import warnings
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


def make_sampler(num_replicas):
    return tm.WeightedRandomSampler([1] * SIZE, SIZE, False, seed=5, num_replicas=num_replicas)


def torchrun(folder, resume):
    sampler = make_sampler(2)
    loader = StatefulDataLoader(DATASET, BATCH, sampler=sampler)
    seen, first_epoch = [], 0
    if resume:
        first_epoch, state = torch.load(folder / "state")
        loader.load_state_dict(state)
    for epoch in range(first_epoch, EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            seen += batch.tolist()
            if not resume and len(seen) == STOP * BATCH and dist.get_rank() == 0:
                torch.save((epoch, loader.state_dict()), folder / "state")
    return seen


def lightning(folder, resume):
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def train_dataloader(self):
            return StatefulDataLoader(DATASET, BATCH, sampler=make_sampler(2))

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


def accelerate(folder, resume):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    sampler = make_sampler(1)
    loader = accelerator.prepare(DataLoader(DATASET, BATCH, sampler=sampler))
    first_epoch, done = divmod(STOP if resume else 0, BATCHES)
    seen = []
    for epoch in range(first_epoch, EPOCHS):
        batches = accelerator.skip_first_batches(loader, done) if done else loader
        batches.set_epoch(epoch)
        sampler.set_epoch(epoch)
        done = 0
        for batch in batches:
            seen += batch.tolist()
    return seen


def transformers(folder, resume):
    import transformers

    seen = []
    sampler = make_sampler(1)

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
            sampler.set_epoch(int(state.epoch))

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


def assert_whole_passes(seen):
    ranks = [None, None]
    dist.all_gather_object(ranks, seen)
    epochs = torch.tensor(ranks).view(2, EPOCHS, -1).transpose(0, 1).flatten(1)
    assert epochs.sort().values.tolist() == [DATASET] * EPOCHS, epochs
    assert len(epochs.unique(dim=0)) == EPOCHS


def check_fabric_shards_once():
    import lightning

    class Subclass(tm.WeightedRandomSampler):
        pass

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        by_default = [make_sampler(None), Subclass([1] * SIZE, SIZE, False)]
    (warning,) = caught
    assert "pass num_replicas=1" in str(warning.message)
    assert "pass num_replicas=2" in str(warning.message)
    assert warning.filename == __file__
    for sampler in [*by_default, make_sampler(1)]:
        loader = fabric.setup_dataloaders(DataLoader(DATASET, BATCH, sampler=sampler))
        assert_whole_passes([int(one) for _ in range(EPOCHS) for batch in loader for one in batch])


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    if name == "torchrun":
        dist.init_process_group("gloo")
    if name == "fabric":
        check_fabric_shards_once()
    else:
        whole = globals()[name](folder, resume=False)
        assert_whole_passes(whole)
        resumed = globals()[name](folder, resume=True)
        assert resumed == whole[STOP * BATCH :], (resumed, whole)
    finish_rank()
