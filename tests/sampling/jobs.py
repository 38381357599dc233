"""Running real multi-process jobs, on loopback only."""

import json
import os
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

TIMEOUT_SECONDS = 120
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def run(folder, *arguments, **variables):
    """Run Python in `folder`, and return its exit code and output."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
        **LOOPBACK,
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        **variables,
    }
    command = [sys.executable, *map(str, arguments)]
    with open(folder / "output.txt", "w") as log:
        job = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        job.wait(TIMEOUT_SECONDS)
    finally:
        # Unlike a kill, this lets torchrun end its ranks if the job hangs.
        job.terminate()
    return job.returncode, (folder / "output.txt").read_text()


def torchrun(folder, ranks, *arguments, **variables):
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return run(folder, *launcher, *rendezvous, *arguments, **variables)


def read_ranks(folder, ranks):
    """Return what each rank wrote with `write_rank`."""
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)]


def write_rank(rank, value):
    Path(f"rank{rank}.json").write_text(json.dumps(value))
