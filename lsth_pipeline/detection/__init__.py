"""From an observed matrix to candidate rows.

A locator for each corruption model scores the rows by their likelihood under the ensemble. A
`Detector` then turns those scores, or a relaxation of the program, into candidates for a repair.
"""
