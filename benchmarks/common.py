"""What the benchmarks share: data, timing and tables."""

import argparse
import itertools
import os
import platform
import statistics
import time
from pathlib import Path

import numpy as np
import torch


def start(description, **options):
    """Reads ``--threads`` and further ``options``, given by their defaults."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in {"threads": torch.get_num_threads(), **options}.items():
        is_list = isinstance(default, list)
        kind = {"type": type(default[0]), "nargs": "+"} if is_list else {"type": type(default)}
        parser.add_argument("--" + name.replace("_", "-"), default=default, **kind)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(f"{platform.machine()}, {args.threads} thread(s), torch {torch.__version__}", flush=True)
    return args


def data(name):
    if "SPOTTARGET_DATA" not in os.environ:
        raise SystemExit("set SPOTTARGET_DATA to the folder of real graphs")
    return Path(os.environ["SPOTTARGET_DATA"]) / name


def race(runners, rounds=5, warm_up=True):
    """The median seconds of each runner. They take turns, so that noise hits all alike."""
    seconds = {name: [] for name in runners}
    for _ in range(rounds + warm_up):
        for name, run in runners.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(values[warm_up:]) for name, values in seconds.items()}


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.4f}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def memory(field="VmHWM"):
    """In GB, on Linux. By default the peak of this process so far."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 2**20


def skewed_edges(num_sources, num_targets, count, seed=0):
    """Random pairs whose ends follow a power law, with the hubs scattered over the ids."""
    rng = np.random.default_rng(seed)
    ends = [
        rng.permutation(n)[(n * rng.random(count) ** 2).astype(int)]
        for n in (num_sources, num_targets)
    ]
    return torch.from_numpy(np.stack(ends))


def skewed_triples(scale=1.0, seed=0):
    """``[3, n]`` triples and their number of entities: at a scale of 1, as many as ogbl-wikikg2.

    Relations and tails are far more skewed than heads: the largest hub has 2% of the triples.
    """
    rng, size, count = np.random.default_rng(seed), int(2_500_000 * scale), int(16_000_000 * scale)
    name = rng.permutation(size)
    head, relation, tail = (
        (n * rng.random(count) ** power).astype(int)
        for n, power in ((size, 1.5), (535, 4), (size, 4))
    )
    return torch.from_numpy(np.stack([name[head], relation, name[tail]])), size


def simple(edge_index):
    """Both directions of each pair, without loops and copies."""
    size = int(edge_index.max()) + 1
    u, v = edge_index[:, edge_index[0] != edge_index[1]]
    keys = torch.from_numpy(np.sort(torch.cat([u * size + v, v * size + u]).numpy()))
    keys = keys.unique_consecutive()
    return torch.stack([keys // size, keys % size])


def overlap(index, exact):
    """The mean share of the exact top-k that ``[Q, k]`` nodes hold, given all ``exact`` scores."""
    k, scores = index.size(1), exact.gather(1, index.clamp(min=0)) * (index >= 0)
    found = (scores > 0) & (scores >= exact.topk(k).values[:, -1:] * (1 - 1e-5))
    return float((found.sum(1) / (exact > 0).sum(1).clamp(max=k)).mean())


def endless(loader):
    while True:
        yield from loader


def stepper(model):
    """The training step of a prepared estimator, without the validations of ``fit``."""
    task, numbers = model.task(), itertools.count()
    optimizer = torch.optim.AdamW(model.model.parameters(), 1e-4, fused=True)
    model.model.train()

    def step():
        optimizer.zero_grad()
        task.step(next(numbers))
        optimizer.step()

    return step
