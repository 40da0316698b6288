"""One process of a job that test_distributed.py starts: python rank_worker.py JOB FOLDER [ARGUMENT...]"""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from own_code import Oja, OwnLearn, Prototypes
from support import fit

from plastica import cli, distributed
from plastica.data import Dataset
from plastica.data.digits import demo_digits
from plastica.evaluation.folds import group_keys
from plastica.model import model
from plastica.nn import CompetitiveConv, Network
from plastica.nn.supervised import BatchNorm
from plastica.readouts.base import Rows
from plastica.readouts.ridge import Ridge, panels, sums
from plastica.recipes import catalogue
from plastica.training import checkpoints

ONE_STEP = ["learning.steps=1", "learning.batch=25"]
WINNERS = ["layers.1.size=2", "layers.1.stride=1", "layers.0.units=16", "layers.2.units=32"]
CNN = [f"layers.{place}.units=16" for place in (2, 3, 4, 5)] + ["layers.4.pool=1", "readout.batch=25"]
CASES = {
    "step: winners": ("paper-mnist-tuned", [*WINNERS, *ONE_STEP, "readout.steps=1", "readout.batch=25"]),
    "step: graded": ("fast", [*ONE_STEP, "layers=[{type='graded', units=8, grid=2}]", "input.flip=true"]),
    "step: whitening": ("fast", [*ONE_STEP, "layers=[{type='whiten', kernel=3, components=4}]"]),
    "step: dense": (
        "paper-mnist-backprop",
        ["layers.0.padding=2", "layers.2.padding=2", "layers.4.dropout=0", "readout.steps=1", "readout.batch=25"],
    ),
    "whole: graded": ("fast", ["learning.steps=4", "learning.batch=25", "layers.5.units=32"]),
    "whole: tuned": ("fast", ["learning.steps=2", "layers.5.units=32", "tuning.epochs=0.3", "tuning.batch=25"]),
    "whole: few": ("fast", ["learning.steps=4", "learning.batch=25"]),
    "whole: winners": ("paper-mnist-tuned", [*WINNERS, "learning.steps=20", "readout.steps=100"]),
    "whole: signals": ("signals", ["layers.0.groups=8"]),
    "whole: cnn": ("small-cnn", [*CNN, "readout.epochs=0.01", "readout.least_steps=3", "readout.rate=0.01"]),
}


def results():
    """Each case's weights and accuracy. No count of samples or batch divides evenly among two or three processes."""
    found = {}
    for case, (name, changes) in CASES.items():
        training, test = demo_digits()
        training = training.subset(np.arange(1345 if case == "whole: graded" else 301))
        if name == "signals":
            training, test = (Dataset(part.samples.reshape(-1, 1, 64), part.labels) for part in (training, test))
        fitted = fit(catalogue.load(name, changes), training, test).model
        found |= {f"{case}/{key}": tensor.contiguous() for key, tensor in fitted.state_dict().items()}
        found[f"{case}/accuracy"] = fitted.inputs.peak.new_tensor(fitted.history.scores["accuracy"])
    return found | {f"{name}/{key}": own.contiguous() for name, part in PARTS.items() for key, own in part().items()}


def normalised():
    """The output and every gradient, for shares whose means differ."""
    x, slope = torch.randn(2, 7, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    x, own, norm = x + torch.arange(7.0).view(-1, 1, 1, 1), distributed.shard(7), BatchNorm(3)
    norm.load_state_dict({"weight": torch.tensor([2, -1, 0.5]), "bias": torch.ones(3)}, strict=False)
    y = norm(x := x[own].requires_grad_())
    y.backward(slope[own])
    found = {"y": distributed.all_gather(y.detach()), "x": distributed.all_gather(x.grad)} | dict(norm.named_buffers())
    return found | dict(
        zip(["gain", "offset"], distributed.all_reduce_many([norm.weight.grad, norm.bias.grad]), strict=True)
    )


def readout(samples, features, group):
    """With every product shared, however small. Of many samples, each process adds its own, through a checkpoint."""
    x = torch.randn(samples, features, generator=torch.Generator().manual_seed(0))
    rows = Rows(
        x, x[:, :3].argmax(1), torch.ones(samples), torch.from_numpy(group_keys(np.arange(samples) // group, 0))
    )
    total, apart = Ridge().create(features, 3), samples > features
    with mock.patch.multiple(panels, ROWS=16, MIN_SHARED_WORK=0), mock.patch.object(sums, "RESERVOIR", 20):
        for half in rows.take(slice(samples // 2)), rows.take(slice(samples // 2, None)):
            if apart:
                total.keep_on_main()
            total.accumulate(half.take(distributed.shard(len(half.x))) if apart else half)
            if apart:
                total.all_reduce()
        fit = total.solve()
    return {"weight": fit.weight, "bias": fit.bias, "held_out": fit.held_out.x}


def own_code():
    """A user's layer, rule and overridden `learn`, each on its shard of the batches."""
    generator = torch.Generator().manual_seed(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = Network(Prototypes(1, 4), CompetitiveConv(4, 4, 2, rule=Oja(), rate=0.1), OwnLearn(4, 3, 2, rate=0.1))
    for batch in torch.randn(3, 7, 1, 6, 6, generator=generator):
        net.learn(batch[distributed.shard(7)])
    return net.state_dict()


PARTS = {
    "own code": own_code,
    "normalisation": normalised,
    "many rows": partial(readout, 203, 45, 1),
    "many rows in groups": partial(readout, 203, 45, 7),
    "few rows in groups": partial(readout, 39, 70, 3),
    "one group in the reservoir": partial(readout, 203, 45, 29),
}


def command(arguments, fatal):
    """The command line with a checkpoint at every step. The last process is killed at the `fatal` one."""
    restore, count = checkpoints.Checkpoints.restore, iter(range(1, 10**6))

    def restoring(self, fitted):
        def saving(state, save=self.save):
            save(state)
            if next(count) == fatal and distributed.rank() == distributed.world_size() - 1:
                os.kill(os.getpid(), signal.SIGKILL)

        self.save = saving
        restore(self, fitted)

    checkpoints.SECONDS, checkpoints.Checkpoints.restore, model.CELLS_PER_BATCH = 0, restoring, 256 * 10
    sys.argv[1:] = arguments
    cli.main()


if __name__ == "__main__":
    if sys.argv[1] == "cases":
        with distributed.process_group(cuda=False):
            safetensors.torch.save_file(results(), Path(sys.argv[2], f"{distributed.rank()}.safetensors"))
        threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
        assert not any("gloo" in name for name in threads), "a thread that outlives the job can abort the exit"
    else:
        command(sys.argv[2:], int(sys.argv[1]))
