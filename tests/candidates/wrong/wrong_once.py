"""Stands in for a race, which happens to strike in a later trial."""

import itertools

from kernel import scaled_relu
from reference import Model

calls = itertools.count()


class ModelNew(Model):
    def forward(self, x):
        out = scaled_relu(x, self.gain)
        if next(calls) == 1:
            out[5, 7] += 1
        return out
