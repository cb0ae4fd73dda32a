"""What a user waits for with default settings, in Python and on the command line."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import pyarrow as pa
import pyarrow.csv
import torch
from common import stepper

import torch_spottarget as st
from cases import Run, case

BOTH, SMALL = "pairs triples", ("Power", "UMLS")


@case(BOTH, "`read_graph`", "Arrow, numbering the names", 0.5)
def reading(graph):
    path = graph.files / "train.tsv"
    yield Run(lambda: st.read_graph(path))
    kinds = dict.fromkeys(("source", "relation", "target"), pa.dictionary(pa.int32(), pa.string()))
    options = (
        pyarrow.csv.ReadOptions(block_size=1 << 22),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=kinds),
    )
    yield {"Arrow": Run(lambda: pyarrow.csv.read_csv(path, *options).unify_dictionaries())}


def trained(graph):
    """The default estimator after one step, on the splits of ``graph.files``."""
    if "trained" not in graph.kept:
        kind = st.LinkPredictor if graph.named.relations is None else st.KGCompleter
        graph.kept["splits"] = st.read_graph(graph.files)
        graph.kept["trained"] = kind().fit(graph.kept["splits"], max_steps=1, progress=False)
        graph.kept["trained"].save(graph.folder / "run")
    return graph.kept["trained"]


def question(graph):
    known = trained(graph).graph
    asked = {role: names[0] for role, names in known.columns(known.splits["test"][:1]).items()}
    return {role: name for role, name in asked.items() if role != "target"}


@case(BOTH, "`fit` for one step: splitting, indexing, validating")
def first_step(graph):
    model = type(trained(graph))()
    yield Run(lambda: model.fit(graph.kept["splits"], max_steps=1, progress=False))


@case(BOTH, "A step of `fit`")
def step(graph):
    model = type(trained(graph))()
    model.prepare(graph.kept["splits"])
    yield Run(stepper(model))


@case(BOTH, "`evaluate`, 1,000 links")
def evaluate(graph):
    yield Run(trained(graph).evaluate)


@case(BOTH, "`save`")
def save(graph):
    yield Run(partial(trained(graph).save, graph.folder / "run", overwrite=True))


@case(BOTH, "`load`")
def load(graph):
    trained(graph)
    yield Run(lambda: st.load(graph.folder / "run"))


@case(BOTH, "`load` and the first `predict`")
def first_predict(graph):
    asked = question(graph)
    yield Run(lambda: st.load(graph.folder / "run").predict(**asked))


def takes_minutes(graph):
    """Whether one ``predict`` does, so that it is timed in one row only."""
    return graph.named.relations is None and graph.size > 1_000_000


@case(BOTH, "A further `predict`")
def predict(graph):
    if not takes_minutes(graph):
        run = Run(partial(trained(graph).predict, **question(graph)))
        run.time()
        yield run


@case("triples", "`explain`, an answer")
def explain(graph):
    model = trained(graph)
    yield Run(partial(model.explain, model.predict(**question(graph), k=1)))


@case("triples", "`coverage` at 1%, 1,000 links")
def coverage(graph):
    trained(graph)
    yield Run(lambda: st.coverage(graph.kept["splits"], [0.01]))


class Process(Run):
    """Python code in a new process, which at its end says how much memory it took."""

    _REPORT = "try: {}\nfinally: print(open('/proc/self/status').read())"

    def __init__(self, code, *words, cold=False):
        super().__init__(partial(self._run, code, words, cold))

    def _run(self, code, words, cold):
        with tempfile.TemporaryDirectory() as empty:
            variables = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
            variables |= {"NUMBA_CACHE_DIR": empty} if cold else {}
            command = [sys.executable, "-c", self._REPORT.format(code), *map(str, words)]
            done = subprocess.run(
                command, env=os.environ | variables, capture_output=True, text=True
            )
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        self.memory = int(done.stdout.split("VmHWM:")[1].split()[0]) / 2**20


spottarget = partial(Process, "from torch_spottarget.cli import main; main()")


def fitting(graph, **options):
    words = graph.files, "--out", graph.folder / "new", "--overwrite", "--max-steps", 1
    return spottarget("fit", *words, **options)


@case("pairs", "Importing everything", "PyG alone", 1 / 1.1)
def importing(graph):
    if graph.name in SMALL:
        yield Process("from torch_spottarget import KGCompleter, LinkPredictor, SpotTargetLoader")
        yield {"PyG": Process("import torch_geometric")}


@case(BOTH, "`spottarget fit`, one step")
def fit_command(graph):
    yield fitting(graph)


@case(BOTH, "The same with a cold kernel cache")
def cold(graph):
    if graph.name in SMALL:
        yield fitting(graph, cold=True)


@case(BOTH, "`spottarget evaluate`")
def evaluate_command(graph):
    trained(graph)
    yield spottarget("evaluate", graph.folder / "run")


@case(BOTH, "`spottarget predict`")
def predict_command(graph):
    words = [word for role, name in question(graph).items() for word in (f"--{role}", name)]
    if not takes_minutes(graph):
        yield spottarget("predict", graph.folder / "run", *words)


@case(BOTH, "`spottarget audit`")
def audit_command(graph):
    yield spottarget("audit", graph.files)


def on_small(words, graph):
    if graph.name in SMALL:
        yield spottarget(*(word.format(graph.files, graph.folder) for word in words.split()))


for kind, work, words in (
    ("pairs", "`spottarget --help`", "--help"),
    ("pairs", "`spottarget demo`", "demo"),
    ("pairs", "`spottarget compare`, 6 runs of 50 steps", "compare {0} --seeds 1 --max-steps 50"),
    (
        "triples",
        "`spottarget search`, 100 steps",
        "search {0} --out {1}/s --overwrite --max-steps 100",
    ),
):
    case(kind, work)(partial(on_small, words))
