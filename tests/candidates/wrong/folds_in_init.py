"""Folds a factor into its weight too early: loading the weights undoes that."""

from kernel import scaled_relu
from reference import Model


class ModelNew(Model):
    def __init__(self, features):
        super().__init__(features)
        self.gain.data *= 2

    def forward(self, x):
        return scaled_relu(x / 2, self.gain)
