"""The Triton kernels, with or without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from plastica.kernels import Slots, Smoothing, Window

triton = pytest.importorskip("triton")
SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}
"""The most that one block may have, by NVIDIA's table of compute capabilities."""


def test_parity():
    environment = os.environ | ({} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"})
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("triton_parity.py"),
    )
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_kernel_compiles(capability, monkeypatch):
    """Each launch, at its largest tiles, is compiled and not run."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    from plastica.kernels.cuda import dense_input, gather, update

    assembly = []

    def compile_instead(kernel, *arguments, grid, warmup, **options):
        given = list(zip(kernel.params, arguments, strict=True))
        types = {own.name: "constexpr" if own.is_constexpr else mangle_type(value) for own, value in given}
        constants = {own.name: value for own, value in given if own.is_constexpr}
        aligned = {
            (own.num,): [["tt.divisibility", 16]]
            for own, value in given
            if not own.is_constexpr and (torch.is_tensor(value) or (isinstance(value, int) and value % 16 == 0))
        }
        source = triton.compiler.ASTSource(kernel, types, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert compiled.asm["cubin"] and compiled.metadata.shared <= SHARED_BYTES[capability]
        assembly.append(compiled.asm["ptx"])

    monkeypatch.setattr(triton.JITFunction, "run", compile_instead)
    window, won = Window((3, 3), (1, 1), (1, 1), (1, 1)), torch.zeros(2, 8, 8, dtype=torch.int32)
    x, weight, biases = torch.zeros(2, 128, 8, 8), torch.zeros(256, 128, 3, 3), torch.zeros(2, 256)
    binary = Slots(torch.zeros(2, 8, 8, 4, dtype=torch.int32), 128)
    dense_input.winners(x, weight, window, biases)
    dense_input.winners(x.half(), weight, window, biases)
    dense_input.rectified_pool(x, weight, window, 0.5, 2, Smoothing((8, 8), 0.5, 1, True))
    update.dense_sums(x, won, window, 256)
    assert all("mma" in text for text in assembly), "a matrix product misses the tensor cores"
    gather.sum_rows(binary, weight, window, biases)
    gather.sum_rows(binary, weight, window, None)
    update.binary_sums(binary, won, window, 256)
    update.move(weight, weight, torch.ones(256, dtype=torch.int64), 0.1)
    assert len(assembly) == 8


def test_a_command_that_loaded_triton_ends_in_silence():
    program = "from plastica import cli\nwith cli._loading(): import torch\nimport torch._dynamo, triton"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
