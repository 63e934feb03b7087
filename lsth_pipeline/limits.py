"""Size limits, and validators that reject an argument before memory is allocated for it."""

from collections.abc import Collection
from numbers import Integral, Real

from lsth_pipeline.errors import InputError, LimitError

# Matrices and files.
MAX_DENSE_ROWS = 40_000  # A dense float64 matrix of this size occupies 12.8 GB.
MAX_SPARSE_ROWS = 5_000_000  # Their labels occupy 300 MB.
MAX_SPARSE_ENTRIES = 200_000_000  # Stored entries; in CSR format they occupy 2.4 GB.
MAX_TEXT_BYTES = 4_000_000_000  # After decompression; 12,000 rows at full precision.
MAX_TEXT_LINES = 50_000_000  # The edge list of a complete graph on 10,000 nodes.
MAX_LINE_LENGTH = 10_000_000  # In characters; ten times the longest row at full precision.
# Text that expands by more than this ratio may be a decompression bomb, so its limit is lower.
HIGH_COMPRESSION_RATIO = 100
MAX_HIGHLY_COMPRESSED_BYTES = 400_000_000

# Priors and solving.
MAX_MATRIX_FREE_ROWS = 10_000_000
MAX_DEGREE = 7  # The degree of a tree polynomial.
MAX_STEPS = 2_000  # AMP iterations.
MAX_COMPONENTS = 64  # The vectors that AMP iterates together, and the spikes of an ensemble.
MAX_FEATURES = 10**12  # The feature count of a Wishart matrix.
MAX_STRENGTH = 20_000  # The eighth power of a signal's strength must fit in float32.
MAX_SAMPLES = 100_000_000
MAX_GRID_PRIORS = 10_000  # Each is held in memory, and has about 5 MB on disk.
MAX_BATCHES = 1_000_000  # Per prior; weeks of CPU time on one core.
MAX_SAMPLE_BYTES = 12e9  # The memory that one sample occupies on a worker.
MAX_SCREENED_ROWS = 270  # Candidate rows in the conic relaxation, which takes 1.5 GB at this size.
MAX_SPARSE_PATCH_ENTRIES = 2_500**2  # A sparse matrix's repair is dense: 100 bytes for each entry.
MAX_SEED = 2**63 - 1  # The largest int64.
MIN_ALPHA = 1e-4
MAX_WORKERS = 1_024
MAX_MOMENT_SIZE = 700  # The row count of a Lasserre relaxation's moment matrix.
MAX_MOMENT_ORDER = 2 * MAX_DEGREE
MAX_POLYNOMIAL_COEFFICIENTS = 1_000
MAX_FOREST_PRODUCTS = 1_000_000  # Pairs of lumber in one product of forests.
MAX_FOREST_STEPS = 100  # AMP iterations that are expanded into a forest.
MAX_EXPERIMENT_TRIALS = 1_000_000  # Over the whole grid; each is one stored file.
MAX_EVOLUTION_STEPS = 256  # Iterations of state evolution.

# Tensors and formulas.
MAX_TENSOR_ORDER = 8
MAX_TENSOR_DIMENSION = 1_000_000  # The size of one mode.
MAX_TENSOR_ENTRIES = 30_000_000  # Observed entries.
MAX_TENSOR_CELLS = 250_000_000  # A dense float64 tensor of this size occupies 2 GB.
MAX_TENSOR_RANK = 256
MAX_TENSOR_TABLE_SIZE = 100_000_000  # The atom search stores rank²/2 floats per slice: 800 MB.
MAX_CONIC_SIZE = 1_000  # The row count, n₁ + n₂n₃, of the reduced tensor SDP.
MAX_CLAUSES = 5_000_000
MAX_FORMULA_VARIABLES = 100_000_000
MAX_RESOLVED_VARIABLES = 3_000  # Variables that occur in clauses of three variables.
MAX_RESOLVENTS = 500_000_000  # Pairs of clauses with a common variable; ten times it with a proof.
MAX_SWEEP_DIMENSION = 300  # The Rademacher bound stores n³ floats.
MAX_SWEEP_TRIALS = 10_000
MAX_PROOF_SIZE = 12_000  # Rows of a 1.2 GB Cholesky factor: all pairs of 155 variables.


def require_alpha(alpha: object) -> float:
    """Return `alpha`, or raise `InputError` if it is not a supported probability."""
    if not (isinstance(alpha, Real) and MIN_ALPHA <= float(alpha) < 1):
        raise InputError(f"alpha must lie in [{MIN_ALPHA}, 1), not {alpha!r}")
    return float(alpha)


def require_count(name: str, value: object, minimum: int, maximum: int) -> int:
    """Validate an integer argument.

    Args:
        name: The parameter's name, for error messages.
        value: The argument.
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound.

    Returns:
        `value` as a built-in `int`.

    Raises:
        InputError: If `value` is not an integer, or is below `minimum`.
        LimitError: If `value` exceeds `maximum`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be an integer, not {value!r}")
    count = int(value)
    if count < minimum:
        raise InputError(f"{name} must be at least {minimum:,}, not {count:,}")
    if count > maximum:
        raise LimitError(f"{name} is {count:,}, past the limit of {maximum:,}")
    return count


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, the argument for the parameter `name`.

    Raises:
        InputError: If `value` is not one of `choices`.
    """
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; not {value!r}")
    return value
