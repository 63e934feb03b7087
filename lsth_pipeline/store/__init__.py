"""The Zarr formats.

records                                             write-once groups with checksums
results, tensors, tensor_sweeps                     formats that consist of one record
priors, batches, view                               a prior, which is extended by adding records
"""
