"""Selection of an SDP back end (MOSEK, Clarabel or SCS), and translation of its status."""

import warnings
from enum import Enum
from functools import cache

import cvxpy as cp

from lsth_pipeline.errors import BackendError
from lsth_pipeline.limits import require_choice

BACKENDS = ("auto", "mosek", "clarabel", "scs")
# The cost of an interior-point step grows as the sixth power of a block's dimension.
MAX_CLARABEL_BLOCK_SIZE = 40
# MOSEK's memory grows as the fourth power: about 1.6 GB at this dimension.
MAX_MOSEK_BLOCK_SIZE = 200
SCS_INTERRUPTED = -5  # The status with which SCS returns after it catches SIGINT.


class Outcome(Enum):
    """The status that a solver reports. Callers verify the primal or dual point themselves."""

    SOLVED = "solved"
    INFEASIBLE = "infeasible"
    FAILED = "failed"


_OUTCOMES = {
    cp.OPTIMAL: Outcome.SOLVED,
    cp.OPTIMAL_INACCURATE: Outcome.SOLVED,
    cp.INFEASIBLE: Outcome.INFEASIBLE,
    cp.INFEASIBLE_INACCURATE: Outcome.INFEASIBLE,
}


@cache
def is_mosek_licensed() -> bool:
    """Test whether MOSEK solves a trivial SDP; a licence may be absent, or only cover LPs."""
    if cp.MOSEK not in cp.installed_solvers():
        return False
    import mosek

    matrix = cp.Variable((3, 3), PSD=True)
    try:
        cp.Problem(cp.Minimize(cp.trace(matrix)), [matrix[0, 1] == 1]).solve(solver=cp.MOSEK)
    except mosek.Error, cp.SolverError:
        return False
    return True


def choose_backend(requested: str, block_size: int) -> str:
    """Select the back end for an SDP.

    Args:
        requested: One of `BACKENDS`.
        block_size: The dimension of the largest semidefinite block.

    Raises:
        InputError: `requested` is not in `BACKENDS`.
        BackendError: `requested` is "mosek", which is not installed or has no licence.
    """
    require_choice("backend", requested, BACKENDS)
    if requested == "mosek" and not is_mosek_licensed():
        raise BackendError(
            "backend 'mosek' needs the mosek package and a licence; use 'auto', 'clarabel' or 'scs'"
        )
    if requested != "auto":
        return requested
    if block_size <= MAX_MOSEK_BLOCK_SIZE and is_mosek_licensed():
        return "mosek"
    return choose_open_backend(block_size)


def choose_open_backend(block_size: int) -> str:
    """Select an open-source back end for an SDP whose largest block has dimension `block_size`."""
    return "clarabel" if block_size <= MAX_CLARABEL_BLOCK_SIZE else "scs"


def solve_sdp(
    problem: cp.Problem, backend: str, accuracy: float = 1e-6, iterations: int = 20_000
) -> Outcome:
    """Solve `problem` in place, and return the solver's status.

    Args:
        problem: The SDP. Its variables receive the solution.
        backend: A result of `choose_backend`.
        accuracy: The tolerance of SCS; the other back ends ignore it.
        iterations: The iteration limit of SCS; the other back ends ignore it.
    """
    options = {"eps": accuracy, "max_iters": iterations} if backend == "scs" else {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            # These are the steps of `problem.solve`, which reports an interrupt as a solver error.
            data, chain, inverse_data = problem.get_problem_data(
                backend.upper(), solver_opts=options
            )
            output = chain.solve_via_data(problem, data, warm_start=True, solver_opts=options)
            if backend == "scs" and output["info"]["status_val"] == SCS_INTERRUPTED:
                raise KeyboardInterrupt
            problem.unpack_results(output, chain, inverse_data)
    except cp.SolverError:
        return Outcome.FAILED
    return _OUTCOMES.get(problem.status, Outcome.FAILED)
