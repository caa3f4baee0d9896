"""A sum tree: weights that can be updated and sampled in logarithmic time."""

import numpy as np

_BRANCHES = 32  # Wide, so that a million leaves are four NumPy steps from the root.


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up. A row holds one node's children.
        while not self._levels or size > 1:
            size = -(-size // _BRANCHES)
            self._levels.append(np.zeros((size, _BRANCHES)))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def update(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = weights
            indices = np.unique(indices // _BRANCHES)
            weights = level[indices].sum(axis=1)  # Recomputed, so errors cannot accumulate.

    def find_leaves(self, quantiles: np.ndarray) -> np.ndarray:
        """Returns the leaf at each of `quantiles`, in [0, 1). Its weight is never 0."""
        remainder, nodes = quantiles * self.total, np.zeros(len(quantiles), np.int64)
        rows = np.arange(len(quantiles))
        for level in reversed(self._levels):
            children = level[nodes]
            cumulative = children.cumsum(axis=1)
            # Rounding could otherwise carry a sample past the last child that has weight.
            remainder = np.clip(remainder, 0, np.nextafter(cumulative[:, -1], 0))
            child = (cumulative <= remainder[:, None]).sum(axis=1)
            remainder = remainder - cumulative[rows, child] + children[rows, child]
            nodes = nodes * _BRANCHES + child
        return nodes
