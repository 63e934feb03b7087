"""Time the file readers, which infer the layout and validate, against libraries told the layout.

    uv run python benchmarks/reading.py

A time is the minimum wall time of a few alternating calls. pandas parses in one thread.
"""

import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle
from math import isqrt
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from lsth_pipeline import read_matrix
from lsth_pipeline.files.tensors import read_tensor

REPETITIONS = 3
NODE_COUNT = 200_000
# Formatted once, at full precision.
VALUE_STRINGS = list(map(repr, np.random.default_rng(0).normal(size=50_000).tolist()))


def read_dense(path: Path, **layout: object) -> np.ndarray:
    return pd.read_csv(path, **layout).to_numpy()


def read_adjacency(path: Path, is_named: bool = False, is_sparse: bool = False) -> object:
    """Build the symmetric matrix of an edge list that has one line above its edges."""
    edges = pd.read_csv(path, sep="," if is_named else " ", header=None, skiprows=1)
    nodes = pd.concat([edges[0], edges[1]])
    rows, columns = (pd.factorize(nodes)[0] if is_named else nodes.to_numpy() - 1).reshape(2, -1)
    shape = (max(rows.max(), columns.max()) + 1,) * 2
    if is_sparse:
        triangle = scipy.sparse.csr_array((edges[2], (rows, columns)), shape)
        return triangle + triangle.T
    matrix = np.zeros(shape)
    matrix[rows, columns] = matrix[columns, rows] = edges[2]
    return matrix


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_table(path: Path, entry_count: int, has_labels: bool = False) -> None:
    n = isqrt(entry_count)
    labels = [f'"g{row}"' for row in range(n)]
    rows = (labels[row : row + has_labels] + VALUE_STRINGS[row : row + n] for row in range(n))
    write_lines(path, map(",".join, [['""', *labels], *rows] if has_labels else rows))


def write_edges(path: Path, edge_count: int, is_named: bool = False) -> None:
    """Write a weighted graph whose edges are a quarter of all pairs."""
    n = isqrt(8 * edge_count) + 2
    nodes = (np.array(np.tril_indices(n, -1))[:, ::4][:, :edge_count] + 1).tolist()
    header = "source,target,weight" if is_named else f"{n} {edge_count}"
    line_format = "n{},n{},{}" if is_named else "{} {} {}"
    write_lines(path, [header, *map(line_format.format, *nodes, cycle(VALUE_STRINGS))])


def write_tensor(path: Path, entry_count: int) -> None:
    flat_indices = np.random.default_rng(0).choice(500**3, entry_count, replace=False)
    indices = (np.array(np.unravel_index(flat_indices, (500,) * 3)) + 1).tolist()
    write_lines(path, map("{} {} {} {}".format, *indices, cycle(VALUE_STRINGS)))


def write_sparse_graph(path: Path, edge_count: int) -> None:
    pairs = np.random.default_rng(0).integers(1, NODE_COUNT + 1, (edge_count, 2))
    edges = np.unique(np.sort(pairs), axis=0).tolist()
    write_lines(path, [f"{NODE_COUNT} {len(edges)}", *(f"{i} {j} 1" for i, j in edges)])


# For each file: its count of numbers or lines, and the baseline.
BASELINES = {
    "dense.csv": (4_000_000, partial(read_dense, header=None)),
    "from-R.csv": (4_000_000, partial(read_dense, index_col=0)),
    "edges.txt": (1_000_000, read_adjacency),
    "named-edges.csv": (1_000_000, partial(read_adjacency, is_named=True)),
    "sparse-graph.txt": (1_000_000, partial(read_adjacency, is_sparse=True)),
    "tensor.tns": (1_000_000, partial(read_dense, sep=" ", header=None)),
}
# For each file: its writer, and the reader under test.
FORMATS: dict[str, tuple[Callable[[Path, int], None], Callable[[Path], object]]] = {
    "dense.csv": (write_table, read_matrix),
    "from-R.csv": (partial(write_table, has_labels=True), read_matrix),
    "edges.txt": (write_edges, read_matrix),
    "named-edges.csv": (partial(write_edges, is_named=True), read_matrix),
    "sparse-graph.txt": (write_sparse_graph, partial(read_matrix, sparse=True)),
    "tensor.tns": (write_tensor, read_tensor),
}


def measure_seconds(read: Callable[[Path], object], path: Path, thread_count: int) -> float:
    pa.set_cpu_count(thread_count)
    start = perf_counter()
    read(path)
    return perf_counter() - start


def main(directory: Path) -> None:
    core_count = pa.cpu_count()
    print(f"| File | Numbers or lines | pandas | One thread | {core_count} threads |")
    print("|---|---|---|---|---|")
    for name, (size, baseline) in BASELINES.items():
        write, read = FORMATS[name]
        write(path := directory / name, size)
        runs = (baseline, path, 1), (read, path, 1), (read, path, core_count)
        seconds = np.min([[measure_seconds(*run) for run in runs] for _ in range(REPETITIONS)], 0)
        print(f"| `{name}` | {size:,} |", *(f"{time:.2f} s |" for time in seconds), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
