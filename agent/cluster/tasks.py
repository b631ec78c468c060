"""Defines the Ray tasks. Each holds a core or a GPU while its machine's `Node` does the work."""

import functools
import os
from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .node import Node

RETRIES = 3
CALLS_AT_ONCE = 256  # on one machine: at most its cores and its GPUs


def _on_node(method: str, sandbox: bool, *arguments: object) -> Any:
    try:
        # In `ray.get` a task gives up its core, and the machine would take more work than it has cores.
        return getattr(_own_node(sandbox), method).remote(*arguments).future().result()
    except RayActorError:
        _own_node.cache_clear()
        raise


def _on_device(method: str, sandbox: bool, *arguments: object) -> Any:
    gpu = os.environ["CUDA_VISIBLE_DEVICES"] if ray.get_gpu_ids() else None
    return _on_node(method, sandbox, gpu, *arguments)


@functools.cache
def _own_node(sandbox: bool) -> Any:
    """Returns this machine's `Node` actor, and starts it if there is none.

    It ends with the worker that made it, and so with the driver's job.
    """
    context = ray.get_runtime_context()
    here = context.get_node_id()
    return _NODE.options(
        name=f"warpsmith-{context.get_job_id()}-{here}-{sandbox}",
        get_if_exists=True,
        scheduling_strategy=NodeAffinitySchedulingStrategy(here, soft=False),
    ).remote(sandbox)


_remote: Any = ray.remote  # its stub lacks some options
_NODE = _remote(num_cpus=0, max_concurrency=CALLS_AT_ONCE)(Node)
_task = _remote(max_calls=0, max_retries=RETRIES, retry_exceptions=[RayActorError])
on_node, on_device = _task(_on_node), _task(_on_device)
