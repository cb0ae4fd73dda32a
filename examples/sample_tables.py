"""Writes the two generated tables that the README and the docs use, into the current folder."""

from pathlib import Path

from torch_spottarget.datasets.demo import family_graph, shop_graph
from torch_spottarget.datasets.writer import write_table

family, shop = family_graph(), shop_graph(num_customers=300)
purchases = dict(zip(("customer", "product"), shop.columns(shop.links()).values(), strict=True))
for name, columns in (("family.tsv", family.columns(family.links())), ("purchases.csv", purchases)):
    if Path(name).exists():
        print(f"{name} exists, and is left as it is")
    else:
        write_table(columns, Path(name))
        print(f"wrote {name}")
