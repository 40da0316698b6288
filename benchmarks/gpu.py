"""Everything that the first real GPU should settle, in under 8 minutes: parity, which kernels to keep, and the targets.

    python benchmarks/gpu.py [--cifar FOLDER] [--parts parity layers steps waits fits]

FOLDER has train/ and test/ class folders. Without it the pictures are smooth noise, which times the same and has no
accuracy. Each part is a process with its own time limit, so that one failure leaves the others' figures.
With --device cpu, parts run tiny and under Triton's interpreter, which only shows that the script works.
"""

import argparse
import contextlib
import copy
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from dense import DenseNetwork
from fitting import fit
from timing import seconds

import plastica
from plastica import data, kernels
from plastica.nn import CompetitiveConv
from plastica.nn.arguments import skip_finite_checks
from plastica.nn.fusion import Walk
from plastica.recipes import catalogue

LIMITS = {"parity": 130, "layers": 60, "steps": 60, "waits": 25, "fits": 190}
PAPERS = {"paper-cifar10": (100, 3, 32, 32), "paper-imagenet": (8, 3, 227, 227)}
PATHS = {"PyTorch": contextlib.nullcontext, "Triton": kernels.with_triton}
TESTS = Path(__file__).parent.parent / "tests"


def milliseconds(function, options, calls=10):
    def queue():
        for _ in range(calls if options.real else 1):
            function()
        if options.real:
            torch.cuda.synchronize()

    return 1e3 * seconds(queue, 5 if options.real else 1) / (calls if options.real else 1)


def smooth_noise(shape):
    coarse = torch.rand(*shape[:2], shape[2] // 4, shape[3] // 4)
    return 0.9 * F.interpolate(coarse, shape[2:], mode="bilinear") + 0.1 * torch.rand(shape)


def papers(options):
    """Each network with every unit at work, and a batch."""
    for name, shape in PAPERS.items() if options.real else [("paper-cifar10", (1, 3, 16, 16))]:
        narrow = [] if options.real else ["layers.0.units=16", "layers.2.units=16"]
        network = plastica.network(name, shape[1:], settings=["learning.conscience=adaptive", *narrow])
        network.to(options.device)
        with kernels.reference_only():
            network.fit((smooth_noise(shape) - 0.5).to(options.device) for _ in range(30))
        yield name, network, (smooth_noise(shape) - 0.5).to(options.device)


def parity(options):
    files = "triton_parity.py", "test_devices.py"
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", "--tb=short", *(TESTS / name for name in files)]))


def layers(options):
    """The faster of the last two columns sets `cuda.CHANNELS_PER_SLOT`."""
    from plastica.kernels import cuda

    print("| search (ms) | layer | channels for each slot | PyTorch | multiplied | gathered |")
    for name, network, x in papers(options):
        for place, module in enumerate(network):
            with kernels.with_triton(), torch.no_grad():
                given = Walk().run(list(network)[:place], x)
            for conv in (each for each in module.modules() if isinstance(each, CompetitiveConv)):
                rest, plain = (conv.weight, conv.window, torch.stack([0 * conv.bias, conv.bias])), kernels.dense(given)
                times = [milliseconds(lambda: kernels.reference.winners(plain, *rest), options)]
                for cuda.CHANNELS_PER_SLOT in (10**9, 0)[: 1 + isinstance(given, kernels.Slots)]:
                    times.append(milliseconds(lambda: cuda.winners(given, *rest), options))
                slots = given.channels // given.index.shape[-1] if isinstance(given, kernels.Slots) else "dense"
                print(f"| {name} | {place}: {conv.window.size} | {slots} |", " | ".join(f"{t:.3f}" for t in times), "|")


def steps(options):
    print("| step (ms) | cuDNN in bfloat16 | PyTorch | Triton | cuDNN ÷ Triton, to reach 3 |")
    torch.backends.cudnn.benchmark = True
    for name, network, x in papers(options):
        dense = DenseNetwork(network)
        with torch.autocast(options.device, torch.bfloat16, cache_enabled=False):
            times = [milliseconds(lambda: dense.learn(x.bfloat16()), options)]
        for path in PATHS.values():
            with path(), skip_finite_checks():
                own = copy.deepcopy(network)
                times.append(milliseconds(lambda: own.learn(x), options))
        print(f"| {name} |", " | ".join(f"{t:.3f}" for t in times), f"| {times[0] / times[2]:.1f}x |")


def waits(options):
    """torch raises an error at any operation for which the host must wait."""
    name, network, x = next(papers(options))
    for label, path in PATHS.items():
        with path(), skip_finite_checks():
            for mode in ("default", "error"):
                if options.real:
                    torch.cuda.set_sync_debug_mode(mode)
                network.learn(x), network(x)
        print(f"{name} on {label}: no step waits")


def fits(options):
    if options.cifar:
        train, test = (data.read(options.cifar / split, data.Target()) for split in ("train", "test"))
    else:
        shape = (50_000, 3, 32, 32) if options.real else (8, 3, 8, 8)
        train = data.Dataset((smooth_noise(shape) * 255).byte().numpy(), np.arange(shape[0]) % 4)
        test = train.subset(np.arange(max(8, len(train) // 5)))
    print("| warm fit and test | kernels | seconds | to reach | accuracy |")
    for name, target in (("default", 3), ("large", 60))[: 1 + options.real]:
        recipe = catalogue.load(
            name, [] if options.real else ["learning.steps=1", "learning.batch=1", "layers.5.units=8"]
        )
        for label, path in PATHS.items():
            notes = []
            with path():
                took = seconds(
                    lambda: notes.append(fit(recipe, train, test, device=options.device).model.history.scores), 1
                )
            accuracy = f"{notes[-1]['accuracy']:.2%}" if options.cifar else "none"
            print(f"| {name} | {label} | {took:.1f} | {target} | {accuracy} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", type=Path)
    parser.add_argument("--parts", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.real = options.device == "cuda"
    if options.child:
        return globals()[options.child](options)
    if options.real and not torch.cuda.is_available():
        sys.exit("there is no GPU here")
    print(
        torch.cuda.get_device_name() if options.real else "no GPU: the times mean nothing",
        torch.__version__,
        flush=True,
    )
    environment, failed = os.environ | ({} if options.real else {"TRITON_INTERPRET": "1"}), []
    for part in options.parts:
        command = sys.executable, "-u", *sys.argv, "--child", part
        try:
            subprocess.run(command, env=environment, timeout=LIMITS[part] if options.real else None, check=True)
        except subprocess.SubprocessError as error:
            failed.append(f"{part}: {error}")
    sys.exit("\n".join(failed) or 0)


if __name__ == "__main__":
    main()
