"""The compiled loops of simulated annealing. Importing this module loads Numba.

Couplings are the three arrays of a CSR matrix with a zero diagonal. If the array of column indices
is empty, the rows are dense.
"""

import numpy as np

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.linalg.operators import Array

Couplings = tuple[Array, Array, Array]


@compile_kernel(inline="always")
def _add_row(couplings: Couplings, row: int, factor: float, fields: Array) -> None:
    """Add `factor` times one row of the couplings to `fields`, in place."""
    row_offsets, columns, weights = couplings
    entries = weights[row_offsets[row] : row_offsets[row + 1]]
    if len(columns):
        neighbours = columns[row_offsets[row] : row_offsets[row + 1]]
        for index in range(len(entries)):
            fields[neighbours[index]] += factor * entries[index]
    else:
        for index in range(len(entries)):
            fields[index] += factor * entries[index]


@compile_kernel(nogil=True, fastmath=True)
def run_metropolis(
    couplings: Couplings, spins: Array, temperatures: Array, exponentials: Array, offsets: Array
) -> Array:
    """Run one sweep at each temperature; return the end-of-sweep state with the highest sᵀJs.

    A flip that loses Δ is accepted if Δ/T is below an exponential variate. Each sweep reads its
    variates from `exponentials`, starting at its entry of `offsets`, because sampling them would
    cost more than the sweep.
    """
    n, spins = len(spins), spins.copy()
    fields = np.zeros(n, np.float32)
    for row in range(n):
        _add_row(couplings, row, spins[row], fields)
    best_spins, gain, best_gain = spins.copy(), 0.0, 0.0
    for sweep in range(len(temperatures)):
        half_temperature = np.float32(temperatures[sweep] / 2)
        variates = exponentials[offsets[sweep] :]
        for row in range(n):
            loss = spins[row] * fields[row]
            if loss < half_temperature * variates[row]:
                gain -= loss
                spins[row] = -spins[row]
                _add_row(couplings, row, spins[row] + spins[row], fields)
        if gain > best_gain:
            best_spins, best_gain = spins.copy(), gain
    return best_spins
