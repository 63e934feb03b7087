"""Robust principal components of symmetric matrices and of tables, without an ensemble."""
