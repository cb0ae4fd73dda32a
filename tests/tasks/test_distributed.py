"""Two gloo ranks on loopback."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import torch_spottarget as st
from torch_spottarget.datasets.demo import family_graph
from torch_spottarget.datasets.writer import write_table

RANKS = Path(__file__).with_name("ranks.py")
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "PYTHONPATH": str(RANKS.parents[1]),
}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(*words):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [*launcher, *address, *map(str, words)]
    done = subprocess.run(command, env=os.environ | ENVIRONMENT, timeout=600, **PIPES)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bare_ranks(*commands):
    """Without torchrun, which would end the other rank itself."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    return [
        subprocess.Popen(
            [sys.executable, *map(str, words)],
            env=os.environ | ENVIRONMENT | shared | {"RANK": str(rank)},
            **PIPES,
        )
        for rank, words in enumerate(commands)
    ]


@pytest.fixture
def command(tmp_path):
    graph = family_graph()
    write_table(graph.columns(graph.links()), tmp_path / "family.tsv")

    def words(name, *more):
        options = "--out", tmp_path / "run", "--set", "max_nodes=16", "--json"
        return "-m", "torch_spottarget", name, tmp_path / "family.tsv", *options, *more

    return words


def test_two_ranks_are_one_process(tmp_path):
    expected, queries = runpy.run_path(str(RANKS))["figures"]()
    torchrun(RANKS, tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    for name, wanted in expected.items():
        for found in (first[0][name], second[0][name]):
            assert found["loss"] == pytest.approx(wanted["loss"], rel=1e-5), name
            torch.testing.assert_close(
                found["gradients"], wanted["gradients"], atol=1e-5, rtol=1e-3
            )
            assert found["evaluation"] == wanted["evaluation"], name
    assert first[1] + second[1] == queries and min(first[1], second[1]) > 0
    assert first[2] == second[2]  # Under a time limit, the same steps at the same moments.
    torch.testing.assert_close(first[3], second[3], atol=0, rtol=0)


def test_a_killed_rank_ends_the_job_and_resume_finishes_it(command, tmp_path):
    words = command("fit", "--max-steps", 300)
    ranks = bare_ranks(words, words)
    try:
        while not (tmp_path / "run/run.json").exists():
            assert ranks[0].poll() is None, ranks[0].stderr.read()
            time.sleep(0.02)
        ranks[1].kill()
        _, errors = ranks[0].communicate(timeout=120)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    assert ranks[0].returncode != 0 and "another rank has stopped" in errors
    assert 0 < st.load(tmp_path / "run").record.step < 300
    assert json.loads(torchrun(*words, "--resume"))["steps"] == 300
    assert st.load(tmp_path / "run").evaluate()["metrics"]["mrr"] > 0.5


def test_ranks_with_different_settings_are_refused(command):
    for rank in bare_ranks(command("fit", "--seed", 1), command("fit", "--seed", 2)):
        assert "different data or settings" in rank.communicate(timeout=300)[1]
        assert rank.returncode == 2


def test_search_shares_one_journal(command, tmp_path):
    fixed = "--set", "channels=16", "--set", "num_layers=3"
    result = json.loads(torchrun(*command("search", "--max-steps", 60, "--trials", 4, *fixed)))
    assert len(result["trials"]) == 4 and {} in [trial["changes"] for trial in result["trials"]]
    entries = map(json.loads, (tmp_path / "run/search.jsonl").read_text().splitlines())
    ranks = [
        entry["user_attr"]["rank"] for entry in entries if "rank" in entry.get("user_attr", {})
    ]
    assert sorted(ranks) == [0, 0, 1, 1] and st.load(tmp_path / "run").record.finished
