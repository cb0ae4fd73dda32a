"""Time to an MRR of 0.47 on WN18RR, and how far PyKEEN's RotatE gets in ten times that.

Our time limit grows by 2 s until validation reaches that MRR, and our time is the whole call
to fit. RotatE has the settings that PyKEEN ships for the paper. It needs the extra `pykeen`.
"""

import contextlib
import ctypes
import itertools
import json
import time
from importlib.resources import files

import torch
from common import data, row, start
from pykeen.evaluation import RankBasedEvaluator
from pykeen.losses import NSSALoss
from pykeen.models import RotatE
from pykeen.training import SLCWATrainingLoop, TrainingCallback
from pykeen.triples import CoreTriplesFactory

import torch_spottarget as st
from torch_spottarget.tasks.kg_training import as_triples


class TimeIsUp(Exception):
    pass


class Deadline(TrainingCallback):
    def __init__(self, seconds):
        super().__init__()
        self.end, self.steps = time.perf_counter() + seconds, 0

    def post_batch(self, *_, **__):
        self.steps += 1
        if time.perf_counter() > self.end:
            raise TimeIsUp


# Ranking against 40,943 embeddings of 500 complex numbers is slow, so RotatE gets a sample.
args = start(__doc__, mrr=0.47, times=10, sample=100)
graph = st.read_graph(data("WN18RR"))
st.KGCompleter().fit(graph, max_steps=1, progress=False)  # Loads the kernels.
for limit in itertools.count(2, 2):
    started = time.perf_counter()
    model = st.KGCompleter().fit(graph, limit, progress=False)
    seconds = time.perf_counter() - started
    if model.evaluate("val")["metrics"]["mrr"] >= args.mrr:
        break
row("ours", f"{seconds:.1f} s", f"{model.record.step} steps", model.evaluate()["metrics"]["mrr"])

# RotatE's tensors are huge, and it is many times faster if glibc keeps the memory they free.
ctypes.CDLL(None).mallopt(-4, 0)  # M_MMAP_MAX
ctypes.CDLL(None).mallopt(-1, -1)  # M_TRIM_THRESHOLD
published = files("pykeen.experiments") / "rotate" / "sun2019_rotate_wn18rr.json"
settings = json.loads(published.read_text())["pipeline"]
train, val, test = (as_triples(links).t().contiguous() for links in graph.splits.values())
triples = CoreTriplesFactory(train, graph.num_nodes, len(graph.relations))
loss = NSSALoss(**settings["loss_kwargs"])
rotate = RotatE(triples_factory=triples, loss=loss, random_seed=0, **settings["model_kwargs"])
names = "optimizer", "optimizer_kwargs", "negative_sampler", "negative_sampler_kwargs"
chosen = {name: settings[name] for name in names} | {"automatic_memory_optimization": False}
loop = SLCWATrainingLoop(model=rotate, triples_factory=triples, **chosen)
started, deadline = time.perf_counter(), Deadline(args.times * seconds)
with contextlib.suppress(TimeIsUp):
    # In parts of 32, with the same gradients: a whole batch takes 2 GB for each tensor.
    options = {"sub_batch_size": 32, "callbacks": deadline, "use_tqdm": False}
    loop.train(triples, **settings["training_kwargs"], **options)
seconds, asked = time.perf_counter() - started, test[torch.randperm(len(test))[: args.sample]]
result = RankBasedEvaluator().evaluate(
    rotate, asked, batch_size=2, additional_filter_triples=[train, val, test], use_tqdm=False
)
row("RotatE", f"{seconds:.1f} s", f"{deadline.steps} steps", result.get_metric("mrr"))
