"""The problem `sk` with the linear terms of an Ising or QUBO model."""

import numpy as np

from lsth_pipeline.amp.spins.annealing import (
    add_field_spin,
    anneal_spins,
    remove_diagonal,
    sort_states,
)
from lsth_pipeline.amp.spins.problems import SherringtonKirkpatrick
from lsth_pipeline.linalg.instance import Instance
from lsth_pipeline.linalg.operators import Array


class IsingModel(SherringtonKirkpatrick):
    """Minimise the energy `offset` + hᵀs − ½ sᵀYs over s in {±1}ⁿ, where h is `fields`.

    AMP, its prior and the certificate concern only the couplings Y, as under `sk`. The fields enter
    in the local search. As a row of Y they would follow another distribution, and be flagged.
    """

    is_defined_on_any_input = True

    def __init__(self, fields: Array, offset: float) -> None:
        self.fields, self.offset = fields, offset

    def objective(self, instance: Instance, points: Array) -> Array:
        """Return the energy of each point's signs, with the unrepaired couplings."""
        spins = np.sign(points)
        return self.offset + spins @ self.fields - np.vecdot(spins, spins @ instance.observed) / 2

    def polish(self, instance: Instance, candidates: Array, seed: int) -> Array:
        """Anneal with an auxiliary spin, whose couplings are the fields and whose sign is +1."""
        couplings = add_field_spin(remove_diagonal(instance.to_matrix()), -self.fields)
        signs = np.sign(candidates)
        starts = np.pad(np.vstack([signs, -signs]), ((0, 0), (1, 0)), constant_values=1)
        spins = anneal_spins(couplings, sort_states(couplings, starts), seed)
        return self.round(spins[None, 1:] * spins[0])[0]
