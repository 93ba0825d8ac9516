"""The step of benches/embedding.rs in PyTorch. Usage: run_embedding.py [NAME...]"""

import itertools
import sys

import torch
from timing import report


def training_step(rows):
    table = torch.nn.Embedding(rows, 64, sparse=True)
    adam = torch.optim.SparseAdam(table.parameters(), lr=1e-3)
    batches = itertools.cycle(torch.randint(rows, (256, 4096)))

    def step():
        adam.zero_grad()
        table(next(batches)).square().mean().backward()
        adam.step()

    step()
    return step


for name in sys.argv[1:] or ["embedding/1000000", "embedding/10000000"]:
    report("pytorch", name, training_step(int(name.partition("/")[2])))
