"""Reading 10 million triples, against Arrow parsing the same file alone."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from common import peak_memory, race, report, row, start

import torch_spottarget as st

args = start(__doc__, triples=10_000_000, entities=1_000_000)
pa.set_cpu_count(args.threads)


def parse(kind):
    names = ["head", "relation", "tail"]
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, kind)),
    )


with tempfile.TemporaryDirectory() as folder:
    path, rng = Path(folder) / "triples.tsv", np.random.default_rng(0)
    with path.open("w") as file:
        for _ in range(args.triples // 100_000):
            ids = (rng.random((100_000, 3)) ** 2 * [args.entities, 500, args.entities]).astype(int)
            file.writelines(f"Q{h}\tP{r}\tQ{t}\n" for h, r, t in ids.tolist())
    assert len(st.read_graph(path).links()) == args.triples
    row("peak memory", peak_memory())
    peers = {
        "Arrow, as text": lambda: parse(pa.string()),
        "Arrow, numbered": lambda: parse(
            pa.dictionary(pa.int32(), pa.string())
        ).unify_dictionaries(),
    }
    seconds = race({"ours": lambda: st.read_graph(path), **peers}, 3, warm_up=False)
    for name in peers:
        report("read_graph", {key: seconds[key] for key in ("ours", name)})
