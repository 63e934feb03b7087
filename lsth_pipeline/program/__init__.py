"""The robust LStH program, constraints (5) and (6) of the paper, and its verifier.

Nothing here depends on how a repair was found.
"""
