"""The `lsth` command, with sampling tasks that block, so that a test can inject a fault.

The first argument is a control directory. Each batch records its worker's process id there, and
every batch after the first two blocks until the file `unblock` exists.
"""

import itertools
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from lsth_pipeline.api import filling
from lsth_pipeline.cli import main
from lsth_pipeline.cluster.tasks import sample_batch

control_directory = Path(sys.argv.pop(1))


def record_batch_start():
    """Atomically claim the next sequence number, and return it."""
    for sequence_number in itertools.count():
        with suppress(FileExistsError):
            (control_directory / f"batch-{sequence_number}").symlink_to(str(os.getpid()))
            return sequence_number


def sample_batch_when_unblocked(sampler, batch):
    sequence_number = record_batch_start()
    while sequence_number >= 2 and not (control_directory / "unblock").exists():
        time.sleep(0.05)
    return sample_batch(sampler, batch)


filling.sample_batch = sample_batch_when_unblocked
main()
