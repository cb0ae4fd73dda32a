"""Two small generated graphs with readable names."""

import random
from itertools import permutations, product

import torch

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.reader import read_graph

_WOMEN = (
    "Ada Bea Cleo Dora Eva Fay Gia Hana Ines Joy Kira Lena Mia Nora Olga Pia Rosa Sara Tess Uma"
)
_MEN = "Abe Ben Carl Dan Eli Finn Gus Hugo Ivan Jon Karl Leo Max Ned Otto Paul Raj Sam Tom Vic"
_SURNAMES = "Alder Birch Cedar Elm Fir Hazel Larch Maple Oak Pine Rowan Spruce Willow Yew"
_AISLES = {
    "camping": "tent stove lantern hammock flask compass",
    "baking": "whisk tin sieve scale apron rolling-pin",
    "cycling": "helmet pump saddle bell pannier lock",
    "garden": "spade hose trowel planter rake shears",
    "music": "ukulele capo metronome tuner stand strap",
    "drawing": "easel sketchbook crayon palette brush eraser",
}
_STYLES = "red blue green black white grey small large light sturdy basic deluxe folding classic"


def family_graph(seed: int = 0) -> NamedGraph:
    """Three generations of several families, with a tenth of the facts missing."""
    rng, facts = random.Random(seed), []
    for surname in _SURNAMES.split():
        unused = [rng.sample(names.split(), 20) for names in (_WOMEN, _MEN)]
        is_man: dict[str, bool] = {}

        def person(
            man: bool, surname: str = surname, unused: list = unused, is_man: dict = is_man
        ) -> str:
            name = f"{unused[man].pop()} {surname}"
            is_man[name] = man
            return name

        elders = [person(False), person(True)]
        children = [person(rng.random() < 0.5) for _ in range(rng.randint(2, 4))]
        homes, ties = [(elders, children)], list[tuple[str, ...]]()
        for child in children:
            young = [person(rng.random() < 0.5) for _ in range(rng.randint(1, 3))]
            homes.append(([child, person(not is_man[child])], young))
            ties += [("grandmother", "grandfather", *pair) for pair in product(young, elders)]
            ties += [("aunt", "uncle", a, b) for a, b in product(young, children) if b != child]
        for parents, young in homes:
            ties += [("wife", "husband", *pair) for pair in permutations(parents)]
            ties += [("mother", "father", *pair) for pair in product(young, parents)]
            ties += [("daughter", "son", *pair) for pair in product(parents, young)]
            ties += [("sister", "brother", *pair) for pair in permutations(young, 2)]
        facts += [(a, f"has {names[is_man[b]]}", b) for *names, a, b in ties]
    kept = [fact for fact in facts if rng.random() < 0.9]
    return read_graph(dict(zip(("head", "relation", "tail"), zip(*kept, strict=True), strict=True)))


def shop_graph(seed: int = 0, num_customers: int = 1500) -> NamedGraph:
    """Customers who buy one to a few products, mostly from one aisle, with noisy features."""
    rng = random.Random(seed)
    shelves = [
        [f"{style} {item}" for style, item in product(_STYLES.split(), items.split())]
        for items in _AISLES.values()
    ]
    aisle_of = {name: aisle for aisle, shelf in enumerate(shelves) for name in shelf}
    rows = []
    for number in range(1, num_customers + 1):
        customer = f"customer {number}"
        aisle_of[customer] = aisle = rng.randrange(len(shelves))
        for _ in range(1 + int(rng.expovariate(0.7))):
            rows.append(
                (
                    customer,
                    rng.choice(shelves[aisle] if rng.random() < 0.9 else rng.choice(shelves)),
                )
            )
    table = dict(zip(("customer", "product"), zip(*dict.fromkeys(rows), strict=True), strict=True))
    graph = read_graph(table, bipartite=True)
    graph.x = torch.randn(graph.num_nodes, 32, generator=torch.Generator().manual_seed(seed))
    graph.x[torch.arange(graph.num_nodes), [aisle_of[name] for name in graph.nodes]] += 2.5
    return graph
