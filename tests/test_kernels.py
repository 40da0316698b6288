"""The Numba kernels against the reference, on awkward shapes and ties."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from plastica.kernels import Smoothing, Window, cpu, reference
from plastica.readouts.ridge import panels


def sparse_map(samples, channels, grid, layers):
    """A binary map of `layers` runs of channels, each with one winner in a cell."""
    like = torch.empty(channels)
    parts = [cpu.one_hot(torch.randint(channels, (samples, *grid), dtype=torch.int32), like) for _ in range(layers)]
    return cpu.concatenate(parts)


def square(size, dims=2, padding=0):
    return Window((size,) * dims, (1,) * dims, (padding,) * dims, (1,) * dims)


@st.composite
def cases(draw):
    dims = draw(st.integers(1, 3))
    window = Window(
        *[tuple(draw(st.integers(*span)) for _ in range(dims)) for span in ((1, 4), (1, 3), (0, 3), (1, 2))]
    )
    grid = tuple(extent + draw(st.integers(0, 5)) for extent in window.extent)
    torch.manual_seed(draw(st.integers(0, 1000)))
    x = sparse_map(draw(st.integers(1, 3)), draw(st.sampled_from([1, 3, 8, 37])), grid, draw(st.integers(1, 3)))
    if draw(st.booleans()):
        x = torch.randn(x.shape) if draw(st.booleans()) else torch.randn_like(x.to_dense())
    return x, torch.randn(draw(st.sampled_from([1, 5, 33, 64, 131])), x.shape[1], *window.size), window


def assert_winners(x, weight, window, biases):
    """Every winner is the best in float64, or within float32's rounding of it."""
    won = cpu.winners(x, weight, window, biases).long()
    u = reference.responses(x.to_dense().double(), weight.double(), window).movedim(1, -1)
    for row, bias in zip(won, biases, strict=True):
        scores = u + bias
        assert_close(scores.gather(-1, row[..., None])[..., 0], scores.amax(-1), rtol=0, atol=2e-6 * u.abs().max())


@given(cases())
def test_winners_and_responses(case):
    x, weight, window = case
    assert_winners(x, weight, window, torch.stack([torch.zeros(len(weight)), torch.randn(len(weight))]))
    expected = reference.responses(x.to_dense().double(), weight.double(), window).float()
    assert_close(cpu.responses(x, weight, window), expected, atol=1e-5 * weight[0].numel() ** 0.5, rtol=1e-5)


@given(cases())
def test_ties_go_to_the_lowest_index(case):
    x, weight, window = case
    x = x.round() if isinstance(x, torch.Tensor) else x
    weight, biases = weight.sign(), torch.randint(2, (2, len(weight))).float()
    assert torch.equal(
        cpu.winners(x, weight, window, biases).long(), reference.winners(x.to_dense(), weight, window, biases)
    )


@given(cases(), st.booleans())
@settings(max_examples=60)
def test_update(case, channels_last):
    x, weight, window = case
    if channels_last:
        weight = weight.movedim(1, -1).contiguous().movedim(-1, 1)
    won = cpu.winners(x, weight, window, torch.zeros(1, len(weight)))[0]
    sums, wins = cpu.patch_sums(x, won, window, len(weight)), cpu.count_wins(won, len(weight))
    expected_sums = reference.patch_sums(x.to_dense(), won.long(), window, len(weight))
    assert_close(sums.to_dense().float(), expected_sums, atol=1e-4, rtol=1e-4)
    assert torch.equal(wins, reference.count_wins(won.long(), len(weight)))
    assert_close(cpu.energy(x).float(), reference.energy(x.to_dense()), rtol=1e-4, atol=0)
    expected = weight.clone()
    reference.move(expected, expected_sums, wins, 0.1)
    cpu.move(weight, sums, wins, 0.1)
    assert_close(weight, expected)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(4, 9)), min_size=1, max_size=3))
def test_rearranging(axes):
    size, stride, grid = zip(*axes, strict=True)
    x, window, margins = sparse_map(3, 70, grid, 2), Window.pooling(size, stride), (1,) * len(grid)
    plain = x.to_dense()
    pooled = cpu.max_pool(x, window)
    assert torch.equal(cpu.to_dense(x), plain)
    assert torch.equal(pooled.to_dense(), reference.max_pool(plain, window))
    assert torch.equal(cpu.crop(x, margins).to_dense(), reference.crop(plain, margins))
    assert torch.equal(cpu.flatten(pooled).to_dense(), pooled.to_dense().flatten(1))
    assert torch.equal(cpu.concatenate(cpu.split(x, 2)[::-1]).to_dense(), torch.cat(plain.chunk(2, 1)[::-1], 1))


@pytest.mark.parametrize(
    ("channels", "layers", "window"),
    [(700, 2, square(3, padding=1)), (1, 700, square(2)), (4500, 1, square(2)), (3000, 1, square(5))],
    ids=["several blocks", "sums past 16 bits", "a tap wider than a block", "columns past 16 bits"],
)
def test_large_filters(channels, layers, window):
    x = sparse_map(2, channels, (6, 7), layers)
    weight = torch.rand(70, x.channels, *window.size) ** 0.1
    assert_winners(x, weight, window, torch.zeros(1, 70))
    assert_close(cpu.responses(x, weight, window), reference.responses(x.to_dense(), weight, window), rtol=1e-5, atol=0)


def test_units_far_closer_than_the_screen_can_tell():
    x = sparse_map(20, 16, (9, 9), 3)
    weight = torch.randn(1, 48, 3, 3) + 1e-3 * torch.randn(200, 48, 3, 3)
    assert_winners(x, weight, square(3), torch.zeros(1, 200))


@given(cases(), st.integers(1, 5), st.sampled_from([1, 2]), st.booleans())
@settings(max_examples=60)
def test_graded_activation_and_smooth_pooling(case, points, power, root):
    x, weight, window = case
    smoothing = Smoothing(tuple(range(points, points + len(window.size))), 0.4, 0.9, root)
    x, bias = x.to_dense(), torch.randn(len(weight))
    arguments, close = (x, weight, window, 0.3, power, smoothing), {"atol": 2e-3, "rtol": 1e-4}
    assert_close(cpu.rectified_pool(*arguments), reference.rectified_pool(*arguments), **close)
    assert_close(cpu.smooth_pool(x, smoothing), reference.smooth_pool(x, smoothing), **close)
    assert_close(cpu.responses(x, weight, window, bias), reference.responses(x, weight, window, bias), **close)


@pytest.mark.parametrize(("samples", "features", "outputs"), [(1, 1, 1), (7, 385, 3), (20, 900, 37)])
def test_dense_linear_is_the_same_in_any_batch(samples, features, outputs):
    x, weight = torch.randn(samples, features), torch.randn(features, outputs)
    assert_close(cpu.linear(x, weight), x @ weight, atol=1e-4, rtol=1e-5)
    assert torch.equal(cpu.linear(x, weight), torch.cat([cpu.linear(row, weight) for row in x.split(1)]))


def test_linear_on_the_average_of_two_views():
    a, b = (cpu.flatten(sparse_map(5, 9, (3, 4), 2)) for _ in range(2))
    x, weight, change = cpu.average(a, b), torch.randn(216, 7), torch.randn(5, 7)
    assert torch.equal(x.to_dense(), reference.average(a.to_dense(), b.to_dense()))
    assert_close(cpu.linear(x, weight), x.to_dense() @ weight)
    expected = weight + x.to_dense().T @ change
    cpu.linear_update(weight, x, change)
    assert_close(weight, expected)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (7, 33), (257, 531), (3100, 70), (12, 2600)])
def test_gram_matrix(integer_gram, rows, columns):
    x = torch.randn(rows, columns) ** 3 * 10 ** (6 * torch.rand(columns) - 3)
    # The extremes: nothing; all the length in one value, of each sign; the longest sum.
    x[:, 1:4], x[0, 2:4], x[:, 4:6] = 0, torch.tensor([5.0, -5.0])[: max(0, columns - 2)], -3
    found, expected, rounded = panels.zeros(columns, x), panels.zeros(columns, x.double()), x.clone()
    cpu.add_gram(found, rounded, -1)
    reference.add_gram(expected, rounded.double(), -1)
    lengths = x.norm(dim=0)
    assert ((rounded - x).abs() <= 0.51 * lengths / cpu.gram.LENGTH).all()
    for ours, theirs in zip(found, expected, strict=True):
        assert ((ours - theirs).abs() <= 1e-6 * lengths[panels.span(ours)].outer(lengths[: ours.shape[1]])).all()


def test_parity_holds_on_a_processor_with_no_extensions(tmp_path):
    """LLVM then splits every vector into 128-bit registers, as it does on Arm."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "ties or large_filters or graded",
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("whole_numbers", [False, True])
def test_signed_winners_are_those_among_the_filters_and_their_negatives(whole_numbers):
    x, weight, biases = torch.randn(3, 4, 7, 9), torch.randn(13, 4, 2, 2), torch.randn(2, 26)
    x, weight, biases = (each.round() if whole_numbers else each for each in (x, weight, biases))
    expected = reference.winners(x, torch.cat([weight, -weight]), square(2), biases)
    assert torch.equal(cpu.winners(x, weight, square(2), biases).long(), expected)
    assert torch.equal(reference.winners(x, weight, square(2), biases), expected)
