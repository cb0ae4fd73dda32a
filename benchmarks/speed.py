"""Times every feature through each of its interfaces, against its peers, and prints the tables.

It needs pyg_lib, and Linux for the memory. `make benchmark` sets that up, and DGL beside it.
--only takes a pattern for the rows and --graphs one for the columns. Results are added to --out,
from which the tables are made.
"""

import ctypes
import gc
import json
import os
import re
from pathlib import Path
from time import perf_counter as clock

import numpy as np
import pyarrow as pa
import torch
from cases import CASES, links, triples, waits  # noqa: F401 (they fill CASES)
from common import memory, row, start
from graphs import GRAPHS, Graph

from torch_spottarget.graph import scratch

_SHORTEST, _PATIENCE, _ROUNDS = 0.08, 2.0, 5  # Seconds for a sample and for a cell, and samples.


def sample(runner, threads):
    """Seconds an item, and the seconds that it took to find out."""
    torch.set_num_threads(threads)
    pa.set_cpu_count(threads)
    begin, seconds, calls = clock(), 0.0, 0
    while clock() - begin < _SHORTEST:
        seconds, calls = seconds + runner.time(), calls + 1
    return seconds / calls, clock() - begin


def measure(case, graph, one_thread_too):
    """The contenders take turns, so that noise hits all alike, and each keeps its best sample."""
    torch.set_num_threads(args.threads)
    graph.files  # noqa: B018 (written now, so that it is not counted)
    gc.collect()
    scratch._spare.clear()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, steps = memory("VmRSS"), case.build(graph)
    if (ours := next(steps, None)) is None:
        return None
    first = {"ours": sample(ours, args.threads)}
    peak = ours.memory or memory("VmHWM") - before
    peers = next(steps, {})
    first |= {name: sample(peer, args.threads) for name, peer in peers.items()}
    runners = {name: (runner, args.threads) for name, runner in {"ours": ours, **peers}.items()}
    if one_thread_too:
        runners["one thread"] = ours, 1
    # The first sample warms up, unless it is so long that this cannot matter.
    found = {name: [first[name][0]] * (first[name][1] > _PATIENCE) for name in first}
    begin = clock()
    for _ in range(_ROUNDS):
        for name, runner in runners.items():
            if not found.get(name) or clock() - begin < _PATIENCE * len(runners) / 2:
                found.setdefault(name, []).append(sample(*runner)[0])
    steps.close()
    return {name: min(values) for name, values in found.items()} | {"memory": peak}


def duration(seconds):
    unit, scale = next(
        u for u in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * u[1] >= 1 or u[1] > 1e3
    )
    return f"{float(f'{seconds * scale:.2g}'):g} {unit}"


def ratio(value):
    return f"{value:.0f}x" if value >= 20 else f"{value:.{1 if value >= 2 else 2}f}x"


def cell(case, result):
    """Our time, and how many times longer the best peer takes: in bold where that is too few."""
    peers = [v for name, v in result.items() if name not in ("ours", "one thread", "memory")]
    if not peers:
        return duration(result["ours"])
    gain = min(peers) / result["ours"]
    return f"{duration(result['ours'])}, " + (
        ratio(gain) if gain >= case.floor else f"**{ratio(gain)}**"
    )


def table(kind, results):
    names = list(GRAPHS[kind])
    print()
    row("Work", "Against", *names, "Growth", "Memory", "Second core")
    row(*["---"] * (len(names) + 5))
    for case in CASES[kind]:
        found = [results.get(name, {}).get(case.work) for name in names]
        if any(found):
            *_, large, largest = found
            gains = [r["one thread"] / r["ours"] for r in found if r and "one thread" in r]
            row(
                case.work,
                case.against,
                *(cell(case, result) if result else "" for result in found),
                ratio(largest["ours"] / large["ours"]) if large and largest else "",
                f"{max(result['memory'] for result in found if result):.2f} GB",
                f"{np.median(gains):.1f}x" if gains else "",
            )


args = start(__doc__, only="", graphs="", out="speed.json", dgl_python="")
os.environ["DGL_PYTHON"] = args.dgl_python
out = Path(args.out)
results = json.loads(out.read_text()) if out.exists() else {}
for kind, graphs in GRAPHS.items():
    cases = [case for case in CASES[kind] if re.search(args.only, case.work)]
    for number, (name, load) in enumerate(graphs.items(), 1):
        if cases and re.search(args.graphs, name):
            graph = Graph(name, load())
            for case in cases:
                begin = clock()
                if result := measure(case, graph, number < len(graphs)):
                    results.setdefault(name, {})[case.work] = result
                    out.write_text(json.dumps(results, indent=1))
                    times = [f"{k} {duration(v)}" for k, v in result.items() if k != "memory"]
                    notes = (
                        *times[1:],
                        f"{result['memory']:.2f} GB",
                        f"took {clock() - begin:.0f} s",
                    )
                    print(
                        f"{name}: {case.work}: {cell(case, result)}; {', '.join(notes)}", flush=True
                    )
for kind in GRAPHS:
    table(kind, results)
