"""Readers for input files. Each layer depends only on those above it.

location, credentials, source   paths and URLs, and the bytes that they hold
formats, arrays, tables/        container formats: stored arrays and delimited text
matrices/, tensors/, dimacs     symmetric matrices, observed tensor entries and formulas
"""
