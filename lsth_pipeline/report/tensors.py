"""Summary tables of a completion and of a refutation."""

from math import prod

from rich.table import Table

from lsth_pipeline.files.tensors.layout import Layout
from lsth_pipeline.report.text import build_table
from lsth_pipeline.tensor.completion.results import CompletionResult
from lsth_pipeline.tensor.completion.transforms import TRANSFORMS
from lsth_pipeline.tensor.refutation.certificates import RefutationResult

_MAX_LISTED_SLICES = 20


def format_completion(result: CompletionResult, layout: Layout) -> Table:
    """Return a summary table of `result`, with the mode names and slice labels of `layout`."""
    shape = result.atoms.shape
    lower, upper = result.atoms.compute_norm_bounds()
    error = result.held_out_error
    mode_names = f" ({', '.join(layout.modes)})" if layout.modes else ""
    rows: list[tuple[str, object]] = [
        ("shape", " × ".join(f"{size:,}" for size in shape) + mode_names),
        ("observed", f"{result.observed:,} ({100 * result.observed / prod(shape):.3g}%)"),
        ("solver", f"{result.solver}, {result.loss} loss"),
        ("transform", _format_transform(result.transform)),
        ("atoms", result.atoms.rank),
        ("noise", result.noise),
        ("held-out error", "not measured" if error is None else f"{error:.4g} (relative)"),
        ("norm", f"between {lower:.4g} and {upper:.4g}, for C = {result.atoms.incoherence:.3g}"),
    ]
    if result.program_value is not None:
        rows.append(("SDP optimum", result.program_value))
    rows.append(("determined", "all checks passed (not a proof)" if result.determined else "no"))
    for mode, indices in enumerate(result.empty_slices):
        if indices:
            labels = [layout.get_label(mode, index) for index in indices[:_MAX_LISTED_SLICES]]
            ellipsis = ", …" if len(indices) > _MAX_LISTED_SLICES else ""
            rows.append((f"empty in {layout.get_mode_name(mode)}", ", ".join(labels) + ellipsis))
    return build_table("Completion", (), rows)


def format_refutation(result: RefutationResult) -> Table:
    """Return a summary table of `result`."""
    # The fraction is rounded up, so that the printed value is also an upper bound.
    rounded_bound = -(-result.satisfiable * 10_000 // result.clauses) / 10_000
    variables = _format_count(result.variables, "variable")
    clauses = _format_count(result.clauses, "clause")
    satisfiable = _format_count(result.satisfiable, "clause")
    rows = [
        ("formula", f"{result.kind}, {variables}, {clauses}"),
        ("bound", f"{rounded_bound:.4f}: at most {satisfiable} can be satisfied"),
        ("refuted", "yes" if result.refuted else "no; satisfiability is unknown"),
    ]
    if result.why_not:
        rows.append(("reason", result.why_not))
    randomized = f"randomised test, with failure probability at most {result.failure_probability:g}"
    rows.append(("verification", "deterministic proof" if result.is_proof else randomized))
    return build_table("Refutation", (), rows)


def _format_transform(name: str) -> str:
    if name == "none":
        return name
    return f"{name}: predicts {TRANSFORMS[name].formula}, where Z is the sum of the atoms"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
