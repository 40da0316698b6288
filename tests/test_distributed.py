"""Real processes on loopback."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import psutil
import pytest
import rank_worker
import safetensors.torch
from torch.testing import assert_close

import plastica as package
from plastica.runs import folder as runs

LOOPBACK = next(name for name in psutil.net_if_addrs() if name.lower().startswith("lo"))
ENVIRONMENT = os.environ | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"}
NARROW = "--recipe", "fast", "--set=learning.steps=3", "--set=layers.5.units=8", "--set=layers.1.units=4", "--json"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def job(count, *arguments):
    """Each process's exit status and standard error."""
    shared = ENVIRONMENT | {"MASTER_PORT": free_port(), "WORLD_SIZE": str(count)}
    command = [sys.executable, rank_worker.__file__, *map(str, arguments)]
    processes = [
        subprocess.Popen(command, env=shared | {"RANK": str(rank)}, stderr=subprocess.PIPE, text=True)
        for rank in range(count)
    ]
    try:
        errors = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], errors


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Of one process, then of each of two."""
    alone, folder = rank_worker.results(), tmp_path_factory.mktemp("ranks")
    statuses, errors = job(2, "cases", folder)
    assert statuses == [0, 0] and "Warning" not in errors[0], errors[0]
    return alone, *(safetensors.torch.load_file(folder / f"{rank}.safetensors") for rank in range(2))


def of_case(outcomes, case):
    return ({key: own[key] for key in own if key.startswith(f"{case}/")} for own in outcomes)


@pytest.mark.parametrize("part", rank_worker.PARTS)
def test_shared_arithmetic_matches_one_process(outcomes, part):
    alone, first, second = of_case(outcomes, part)
    assert_close(first, second, rtol=0, atol=0)
    assert alone
    assert_close(first, alone, rtol=0, atol=1e-5)


@pytest.mark.parametrize("case", rank_worker.CASES)
def test_two_processes_match_one(outcomes, case):
    alone, first, second = of_case(outcomes, case)
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first[f"{case}/accuracy"], alone[f"{case}/accuracy"], rtol=0, atol=0.003)
    if case == "whole: winners":
        assert_close(first, alone, rtol=0, atol=0)
    if case.startswith("step"):
        solved = rank_worker.CASES[case][0] == "fast"
        stepped = [key for key in alone if not (solved and ("readout" in key or "familiarity" in key))]
        assert_close({key: first[key] for key in stepped}, {key: alone[key] for key in stepped}, rtol=0, atol=1e-5)


def test_a_killed_process_ends_the_job_and_another_number_goes_on(plastica, digit_folders, digits, tmp_path):
    command = "fit", digit_folders, *NARROW, "--resume", "-o"
    statuses, errors = job(2, 3, *command, tmp_path / "run")
    assert statuses == [2, -9] and "another process of this job has stopped" in errors[0]
    assert "Traceback" not in errors[0] and (tmp_path / "run" / runs.UNFINISHED / "checkpoint.safetensors").exists()
    assert job(3, 2, *command, tmp_path / "run")[0] == [2, 2, -9]
    resumed, whole = (plastica(*command, tmp_path / name) for name in ("run", "whole"))
    assert json.loads(resumed.out)["accuracy"] == json.loads(whole.out)["accuracy"]
    x = np.random.default_rng(0).integers(256, size=(8, 1, 16, 16), dtype=np.uint8)
    assert np.allclose(*(package.load(tmp_path / name).predict_proba(x) for name in ("run", "whole")), atol=0.02)


def test_torchrun_makes_one_run_and_prints_once(digit_folders, tmp_path):
    launcher = "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    command = sys.executable, "-m", *launcher, "-m", "plastica", "fit", digit_folders, "-o", tmp_path / "run", *NARROW
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["accuracy"] > 0.9
    page = (tmp_path / "run" / runs.REPORT).read_text(encoding="utf-8")
    assert "A map of the features" in page and "random filters" in page
    assert all((tmp_path / "run" / name).exists() for name in runs.PICTURES)
