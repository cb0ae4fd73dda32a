"""For a saved --run: one query against a batched one, and ranking's share of an evaluation."""

import cProfile
import pstats

from common import race, row, start

import torch_spottarget as st

args = start(__doc__, run="", queries=200)
model = st.load(args.run)
asked = model.graph.columns(model.graph.splits["val"][: args.queries])
runners = {
    "alone": lambda: [
        model.predict(*q) for q in zip(asked["source"], asked["relation"], strict=True)
    ],
    "batched": lambda: model.evaluate("val"),
}
seconds = race(runners, 1)
alone = seconds["alone"] / len(asked["source"])
batched = seconds["batched"] / (2 * len(model.graph.splits["val"]))
row(f"alone {1000 * alone:.2f} ms", f"batched {1000 * batched:.2f} ms", f"{alone / batched:.2f}x")

profile = cProfile.Profile()  # It sees one thread, which does an equal part of the batches.
profile.runcall(model.evaluate, "val")
spent = {}
for (_, _, name), (*_, cumulative, _) in pstats.Stats(profile).stats.items():
    spent[name] = max(spent.get(name, 0), cumulative)
ranking = sum(spent[name] for name in ("filtered_rank", "as_columns", "columns", "triple_set"))
row("filtering and ranking, baselines included", f"{ranking / spent['evaluate']:.1%}")
