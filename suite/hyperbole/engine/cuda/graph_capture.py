"""Capture of training steps as CUDA graphs, so that repeating a step costs one launch.

A replay executes no Python, so it would silently skip a model's host-side random draws, counters and branches.
Each step is therefore traced before it is captured, and such a model runs eagerly.
"""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hyperbole.engine.module_snapshot import ModuleSnapshot, set_attributes
from hyperbole.engine.rng_state import get_rng_state

StepFunction = Callable[[], None]
_OpTrace = list[tuple[OpOverload, list[int | float], list[torch.Size]]]
"""Each operation, with its scalar arguments and the shapes of its tensors."""
_INDEXING_OPS = {"index", "index_put", "index_put_", "_index_put_impl_"}
_SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_FIRST_REPLAYED_CALL = 4


class CaptureError(RuntimeError):
    """CUDA failed to capture a step that passed tracing. The run must restart in eager mode."""


class _OpTracer(TorchDispatchMode):
    """Records a trace of the operations, and a `fallback_reason` for the first one that depends on the host."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.trace: _OpTrace = []
        self.fallback_reason = ""

    def __torch_dispatch__(
        self,
        function: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = function(*args, **(kwargs or {}))
        arguments = tree_leaves((args, kwargs))
        name = function.overloadpacket.__name__
        if function.namespace == "profiler":
            return result
        constants = [value for value in arguments if isinstance(value, int | float)]
        tensors = [value for value in [*arguments, *tree_leaves(result)] if isinstance(value, Tensor)]
        self.trace.append((function, constants, [tensor.shape for tensor in tensors]))
        if name in _INDEXING_OPS:
            synchronizes = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
        else:
            has_synchronizing_tag = bool(_SYNCHRONIZING_TAGS.intersection(function.tags))
            synchronizes = has_synchronizing_tag or any(tensor.is_sparse for tensor in tensors)
        if synchronizes:
            self.fallback_reason = self.fallback_reason or f"the host waits for a value in {name}"
        if name == "lift_fresh" or any(tensor.device.type != self.device.type for tensor in tensors):
            self.fallback_reason = self.fallback_reason or f"{name} takes a tensor from the host"
        return result


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for each device, since the allocator and cuBLAS cache memory for each stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _use_capture_stream(device: torch.device) -> Iterator[None]:
    """Switch to a side stream if the current stream is the default stream, which cannot be captured.

    `capture_begin` launches kernels that reset the generators' seed and offset tensors, and `replay` writes the same
    tensors. Unless the two streams wait for each other, a late reset makes a replay draw other random numbers.
    """
    current_stream = torch.cuda.current_stream(device)
    if current_stream != torch.cuda.default_stream(device):
        yield
        return
    side_stream = _get_side_stream(device)
    side_stream.wait_stream(current_stream)
    with torch.cuda.stream(side_stream):
        yield
    current_stream.wait_stream(side_stream)


class CudaGraphRunner:
    """Runs the training steps of one model, and replays each from its fourth call on if that is safe.

    The first call initializes the optimizer and the libraries. The second and third are traced and compared.
    """

    def __init__(self, model: nn.Module, generator: torch.Generator, device: torch.device, enabled: bool) -> None:
        self.model = model
        self.generator = generator
        self.device = device
        self.is_enabled = enabled
        self.fallback_reason = ""
        self.has_replayed = False
        self.epoch_end_snapshot: ModuleSnapshot | None = None
        self.reset_graphs()

    def reset_graphs(self) -> None:
        """Destroy all graphs together, for instance because their learning rate is stale.

        Destroying a graph frees the cuBLAS workspace of its capture stream, which every other graph of that stream
        still uses. So no graph may outlive its fit and be left to the garbage collector.
        """
        self.call_counts: Counter[Hashable] = Counter()
        self.first_traces: dict[Hashable, tuple[_OpTrace, ModuleSnapshot]] = {}
        self.replay_functions: dict[Hashable, StepFunction] = {}
        self.memory_pool: Any = None

    @property
    def execution(self) -> str:
        """`captured`, `eager`, or `eager: ` followed by `fallback_reason`."""
        if self.fallback_reason:
            return f"eager: {self.fallback_reason}"
        return "captured" if self.has_replayed else "eager"

    def _disable_capture(self, reason: str) -> None:
        self.is_enabled = False
        self.fallback_reason = reason
        self.reset_graphs()

    def start_epoch(self) -> None:
        """Put the model in training mode, and disable capture if an attribute changed since `end_epoch`."""
        previous_snapshot = self.epoch_end_snapshot
        if not self.is_enabled or previous_snapshot is None:
            self.model.train()
            return
        # RecBole's graph models clear their evaluation caches in `calculate_loss`, which a replay skips.
        set_attributes(self.model, {name: None for name, value in previous_snapshot.values.items() if value is None})
        self.model.train()
        changed_names = ModuleSnapshot(self.model).list_changes_since(previous_snapshot)
        if changed_names:
            self._disable_capture(f"{changed_names[0].lstrip('.')} changes between epochs")

    def end_epoch(self) -> None:
        self.epoch_end_snapshot = ModuleSnapshot(self.model) if self.is_enabled else None

    def run_step(self, key: Hashable, step: StepFunction) -> None:
        """Run `step`, or replay its graph. Calls with the same `key` must run the same operations."""
        if not self.is_enabled:
            return step()
        self.call_counts[key] += 1
        if self.call_counts[key] == 1:
            return step()
        if self.call_counts[key] < _FIRST_REPLAYED_CALL:
            return self._trace_step(key, step)
        if key not in self.replay_functions:
            self.replay_functions[key] = self.capture_graph(step)
            self.has_replayed = True
        return self.replay_functions[key]()

    def _trace_step(self, key: Hashable, step: StepFunction) -> None:
        """Run `step` eagerly, and disable capture if a replay would not be equivalent."""
        rng_before = get_rng_state()
        with _OpTracer(self.device) as tracer:
            step()
        snapshot = ModuleSnapshot(self.model)
        first_trace, first_snapshot = self.first_traces.setdefault(key, (tracer.trace, snapshot))
        rng_after = get_rng_state()
        if tracer.fallback_reason:
            self._disable_capture(tracer.fallback_reason)
        elif rng_after["python"] != rng_before["python"] or rng_after["numpy"] != rng_before["numpy"]:
            self._disable_capture("the model draws random numbers on the host")
        elif changed_names := snapshot.list_changes_since(first_snapshot):
            self._disable_capture(f"{changed_names[0].lstrip('.')} changes between steps")
        elif first_trace != tracer.trace:
            self._disable_capture("the operations change between steps")

    def capture_graph(self, step: StepFunction) -> StepFunction:
        """Capture `step` without executing its kernels, and return the function that replays it.

        Raises:
            CaptureError: If CUDA rejects an operation of `step`.
        """
        graph = torch.cuda.CUDAGraph()
        # Steps never overlap and read no tensor that another step allocated, so they can share a pool.
        self.memory_pool = self.memory_pool or torch.cuda.graph_pool_handle()
        was_gc_enabled = gc.isenabled()
        gc.disable()  # Destroying another run's graph would invalidate this capture.
        try:
            if torch.__version__ < "2.16":  # Later releases register a generator at its first use.
                graph.register_generator_state(self.generator)
            # `torch.cuda.graph` would first synchronize all the runs on the GPU.
            with _use_capture_stream(self.device):
                graph.capture_begin(self.memory_pool, capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            graph.reset()  # The traceback would keep it alive until the next run on this stream has captured graphs.
            raise CaptureError(str(error).splitlines()[0]) from error
        finally:
            if was_gc_enabled:
                gc.enable()
        return graph.replay
