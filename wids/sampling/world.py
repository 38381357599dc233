"""Which rank this process is, among how many, and how many of them share a node."""

import os
import warnings
from typing import NamedTuple

from wids.launcher import launched, launcher_variable
from wids.sampling.checks import MAX_RANKS, integer


class World(NamedTuple):
    ranks: int
    ranks_per_node: int
    rank: int


def find_world(num_replicas: int | None, rank: int | None, ranks_per_node: int | None) -> World:
    """Fill in what is None from the process group, else from torchrun's environment."""
    launched_ranks, launched_rank = launched()
    if num_replicas is None and launched_rank is None:
        _warn_of_unseen_ranks()
    ranks = launched_ranks if num_replicas is None else num_replicas
    ranks = integer("num_replicas", ranks, 1, MAX_RANKS)
    if rank is None and ranks == 1:
        rank = 0
    elif rank is None and ranks == launched_ranks:
        rank = launched_rank
    if rank is None:
        raise ValueError(
            f"Neither a process group nor RANK says which of {ranks} ranks this process is. "
            "Pass rank=, or call torch.distributed.init_process_group first."
        )
    rank = integer(f"rank, with num_replicas={ranks},", rank, 0, ranks - 1)

    if ranks_per_node is None:
        # With fewer replicas than processes, the launcher's nodes say nothing about replicas.
        ranks_per_node = _launched_per_node(ranks, rank) if ranks == launched_ranks > 1 else 1
    ranks_per_node = integer("ranks_per_node", ranks_per_node, 1, MAX_RANKS)
    if ranks % ranks_per_node:
        raise ValueError(f"ranks_per_node={ranks_per_node} does not divide the {ranks} ranks.")
    return World(ranks, ranks_per_node, rank)


def _warn_of_unseen_ranks() -> None:
    """Warn if Slurm or MPI started several tasks. It is no error: they may be separate jobs."""
    for name in ("SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):
        # A batch script has SLURM_NTASKS too, but only srun starts a step.
        started = name != "SLURM_NTASKS" or "SLURM_STEP_ID" in os.environ
        if started and os.environ.get(name, "1") not in ("", "0", "1"):
            warnings.warn(
                f"{name} is {os.environ[name]}, but there is no process group and no RANK, so "
                "every task will read the whole dataset. Call torch.distributed.init_process_group "
                "first, or pass num_replicas= and rank=. For separate jobs, pass num_replicas=1.",
                stacklevel=1,
            )
            return


def _launched_per_node(ranks: int, rank: int) -> int:
    per_node = launcher_variable("LOCAL_WORLD_SIZE") or 1
    nodes = launcher_variable("GROUP_WORLD_SIZE")
    unconfirmed = nodes is None and 1 < per_node < ranks
    misplaced = unconfirmed and launcher_variable("LOCAL_RANK") not in (None, rank % per_node)
    remedy = "Pass ranks_per_node= a number that divides every node's size, such as 1."
    # Ranks that disagreed about the size of a node would read overlapping samples.
    if (nodes or ranks // per_node) * per_node != ranks or misplaced:
        raise ValueError(
            f"This node has {per_node} of the {ranks} ranks, so the nodes differ in size, or "
            f"their ranks are not consecutive. {remedy}"
        )
    if unconfirmed:
        warnings.warn(
            f"This node has {per_node} of the {ranks} ranks, and nothing says that the others have "
            f"as many. If nodes differ in size, samples are lost and repeated. {remedy}",
            stacklevel=1,
        )
    return per_node
