"""Tensor completion and formula refutation, after Barak and Moitra.

`entries`, `atoms` and `formulas` define the data types. `completion` and `refutation` implement the
paper's two algorithms. `rademacher` and `distinguishing` implement the reductions between them.
"""
