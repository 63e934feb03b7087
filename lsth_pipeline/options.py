"""The declaration of each option: its name, type, default and help text.

The API's defaults, the command-line options and the flows' parameters derive from these classes.
They are plain data, validated by the layer that uses them. This module imports only the standard
library, so that `lsth --help` loads no NumPy.
"""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal

DEFAULT_PROBLEM = "nnpca"
DEFAULT_DEGREE = 4
DEFAULT_SAMPLES = 4000
DEFAULT_ALPHA = 0.01
DEFAULT_SEED = 0
DEFAULT_TRIALS = 10


def declare_option(default: Any = MISSING, *, help: str, metavar: str | None = None) -> Any:
    """Return a dataclass field whose metadata holds the option's `help` and `metavar`."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


def get_option_values(group: type, source: object) -> dict[str, Any]:
    """Return the value in `source` of each option that the dataclass `group` declares."""
    return {option.name: getattr(source, option.name) for option in fields(group)}


@dataclass(frozen=True)
class SolveOptions:
    """The options of the solver."""

    epsilon: float | Literal["auto"] = declare_option(
        help="The maximum fraction of corrupted rows, or auto.", metavar="E"
    )
    solver: str = declare_option(
        "auto", help="The method that finds repairs: auto, search, conic or moment.", metavar="NAME"
    )
    basis: str = declare_option(
        "amp", help="The basis of the estimate v: amp, polynomial or trees.", metavar="NAME"
    )
    backend: str = declare_option(
        "auto", help="The SDP solver: auto, mosek, clarabel or scs.", metavar="NAME"
    )
    seed: int = declare_option(DEFAULT_SEED, help="The random seed.", metavar="N")
    n_components: int = declare_option(
        1, help="With --problem pca: the number of eigenvectors.", metavar="N"
    )
    corruption: str = declare_option(
        "auto", help="The corruption model: auto, block, rows or entries.", metavar="NAME"
    )


@dataclass(frozen=True)
class PCAOptions:
    """The options of robust PCA on a table."""

    n_components: int = declare_option(2, help="The number of components.", metavar="N")
    epsilon: float | Literal["auto"] = declare_option(
        0.05, help="The maximum fraction of corrupted rows, or auto.", metavar="E"
    )
    standardize: bool = declare_option(False, help="Scale each column to variance 1.")


@dataclass(frozen=True)
class PriorOptions:
    """The options of prior estimation.

    None selects the default. It differs from an explicit value, which conflicts with a stored
    prior and is part of an inbox key.
    """

    problem: str | None = declare_option(
        None,
        help=f"{DEFAULT_PROBLEM} (default), sk, maxcut, pca, pca-signs, pca-sparse, polynomial or "
        "module:object.",
        metavar="NAME",
    )
    ensemble: str | dict[str, Any] | None = declare_option(  # noqa: RUF009 (returns a field)
        None,
        help="goe, gaussian, rademacher, uniform, wishart=FEATURES, spiked=STRENGTH[,…][,SIGNAL] "
        "or module:object (default: fitted to the matrix, or goe without one).",
        metavar="NAME",
    )
    steps: int | None = declare_option(
        None, help="The number of AMP iterations (default: set by the problem).", metavar="N"
    )
    degree: int | None = declare_option(
        None,
        help=f"The maximum number of edges in a tree (default: {DEFAULT_DEGREE}).",
        metavar="N",
    )
    samples: int | None = declare_option(
        None, help=f"The number of matrices to sample (default: {DEFAULT_SAMPLES}).", metavar="N"
    )
    alpha: float | None = declare_option(
        None,
        help=f"The maximum probability of rejecting a clean matrix (default: {DEFAULT_ALPHA}).",
        metavar="A",
    )


@dataclass(frozen=True)
class StoredPriorOptions:
    """The options of a solve that uses an existing prior."""

    prior: str | None = declare_option(
        None, help="A stored prior (default: one is fitted to the matrix).", metavar="STORE"
    )
    standardize: bool = declare_option(
        False, help="With --prior: fit the matrix's centre and scale first."
    )


@dataclass(frozen=True)
class ClusterOptions:
    """The options that select a Dask cluster. They are mutually exclusive."""

    workers: int | None = declare_option(
        None, help="The number of local worker processes (default: one per core).", metavar="N"
    )
    scheduler: str | None = declare_option(
        None, help="The address of a Dask scheduler, or a cluster file.", metavar="ADDRESS|FILE"
    )


@dataclass(frozen=True)
class ReadOptions:
    """The options that select one reading of an ambiguous input.

    By default the content decides, and an input with two readings is rejected. An option has no
    effect on a format that it does not apply to, so one inbox can receive several formats.
    """

    format: str | None = declare_option(
        None,
        help="What a table holds: matrix, no-diagonal, edges, ising or qubo.",
        metavar="NAME",
    )
    header: bool | None = declare_option(
        None, help="Whether a table's first row names its columns."
    )
    columns: str | Sequence[str | int] | None = declare_option(
        None,
        help="The node or label columns, then the value column: names, or numbers from 1.",
        metavar="A,B,...",
    )
    weight: str | None = declare_option(
        None, help="The column or attribute of the edge weights, or none.", metavar="NAME"
    )
    duplicates: str | None = declare_option(
        None, help="Combine repeated edges or entries: sum, mean or max.", metavar="RULE"
    )
    symmetrize: str | None = declare_option(
        None, help="Combine entries (i, j) and (j, i): sum, mean or max.", metavar="RULE"
    )
    missing: float | None = declare_option(
        None, help="The number that marks a missing entry, such as -9999.", metavar="VALUE"
    )
    nodes: str | None = declare_option(
        None, help="What nodes are: indices, or literal labels.", metavar="KIND"
    )
    comments: str | None = declare_option(
        None, help="The characters that start a comment line, or none.", metavar="CHARACTERS"
    )
    decimal: str | None = declare_option(
        None, help="The decimal mark, . or , (the other separates thousands).", metavar="MARK"
    )
    key: str | None = declare_option(
        None, help="The array or sheet to read, in a file that has several.", metavar="NAME"
    )
    fill_chunks: bool = declare_option(
        False, help="Read the absent chunks of a Zarr array as its fill value."
    )


DEFAULT_READ_OPTIONS = ReadOptions()


def get_specified_values(group: type, source: object) -> dict[str, Any]:
    """Return the options of `group` whose values in `source` differ from their defaults."""
    values = get_option_values(group, source)
    return {name: value for name, value in values.items() if value != getattr(group, name)}
