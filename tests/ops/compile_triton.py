"""Compiles, for sm_90, every Triton kernel that the fused ops launch. It needs no GPU."""

import itertools

import torch
import triton
from triton.backends.compiler import GPUTarget

from torch_spottarget.ops import aggregate, attention, edges_triton

POINTERS = {torch.float32: "*fp32", torch.int64: "*i64"}


class Compiler:
    def __init__(self, function):
        self.function = function

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *args, enable_fp_fusion, **constants):
        given = dict(zip(self.function.arg_names, args, strict=False))
        constants |= {name: None for name, value in given.items() if value is None}
        signature = {
            name: "constexpr"
            if name in constants
            else POINTERS.get(getattr(given[name], "dtype", None), "i32")
            for name in self.function.arg_names
        }
        source = triton.compiler.ASTSource(self.function, signature, constants)
        options = {"enable_fp_fusion": enable_fp_fusion}
        binary = triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]
        print(self.function.__name__, len(binary))


for name in ("_scatter", "_scatter_backward", "_logits", "_logits_backward"):
    setattr(edges_triton, name, Compiler(getattr(edges_triton, name)))
aggregate.edge_loops = attention.edge_loops = lambda *_: edges_triton

x, relation, weight = (torch.ones(5, width, requires_grad=True) for width in (48, 48, 1))
index = torch.zeros(5, dtype=torch.long)
for message, aggr in itertools.product(aggregate.MESSAGES, ("sum", "max")):
    options = {"relation": relation, "relation_index": index, "message": message, "aggr": aggr}
    aggregate.aggregate(x, (index, index), 5, weight=weight, **options).sum().backward()
aggregate.gather_rows(x, index).sum().backward()
attention.edge_logits(x, relation, index, index, torch.ones(3, 16), 0.2).sum().backward()
