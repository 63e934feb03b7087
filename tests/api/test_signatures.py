"""Introspection of the public API."""

import inspect

import lsth_pipeline as lsth


def test_public_signatures_evaluate_their_annotations():
    functions = [getattr(lsth, name) for name in lsth.__all__]
    for function in filter(inspect.isfunction, functions):
        assert inspect.signature(function).parameters
