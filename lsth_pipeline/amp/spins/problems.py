"""Problems over v in {±1/√n}ⁿ: the Sherrington-Kirkpatrick model (Corollary 1.7), and Max-Cut."""

import numpy as np

from lsth_pipeline.amp.problem import Denoiser, Problem
from lsth_pipeline.amp.spins.annealing import anneal_spins, remove_diagonal, sort_states
from lsth_pipeline.amp.spins.incremental import IncrementalDenoiser
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Array


class SherringtonKirkpatrick(Problem):
    """The ground state of a spin glass: maximise vᵀXv over v in {±1/√n}ⁿ."""

    name = "sk"
    # Longer runs reach a higher value, but a repair preserves little of their overlap.
    default_steps = 20
    direction = 1

    def denoiser(self, steps: int) -> Denoiser:
        return IncrementalDenoiser(steps, self.direction)

    def round(self, vectors: Array) -> Array:
        return np.where(vectors < 0, -1.0, 1.0) / np.sqrt(vectors.shape[1])

    def polish(self, instance: Instance, candidates: Array, seed: int) -> Array:
        """Anneal in the input's units, because centring would remove a term of the objective."""
        couplings = remove_diagonal(instance.to_matrix())
        couplings *= self.direction
        spins = anneal_spins(couplings, sort_states(couplings, np.sign(candidates)), seed)
        # s and −s have equal objectives; return the one that correlates with the first candidate.
        return self.round(spins[None] * np.copysign(1, spins @ candidates[0]))[0]


class MaxCut(SherringtonKirkpatrick):
    """The bipartition of a graph with the maximum crossing weight: the spin glass of −X."""

    name = "maxcut"
    # A graph's prior is the most expensive to sample, and annealing determines the final cut.
    default_steps = 10
    direction = -1
    is_defined_on_any_input = True

    def objective(self, instance: Instance, points: Array) -> Array:
        """Sum Y_ij over the pairs that each point's signs separate, exactly for integer weights."""
        return np.vecdot((points < 0) @ instance.to_matrix(), points >= 0)
