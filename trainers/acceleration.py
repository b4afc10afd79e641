"""CUDA graph capture, compilation and reduced precision, as selected by ``speed``."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from tensordict.nn import CudaGraphModule

from prefworld.modules.lookup import lookup_option
from prefworld.trainers.hardware import cpu_has_bfloat16
from prefworld.trainers.speeds import SPEEDS


class Accelerated:
    """Calls ``function`` on TensorDicts or tensors, replaying a CUDA graph for each input shape.

    A function that synchronises with the GPU, as a custom model or estimator may, cannot be
    captured and runs eagerly. So does any function on a CPU, or at ``speed="eager"``.

    Args:
        function: takes tensors or TensorDicts as positional arguments.
        speed: a key of ``SPEEDS``.
        device: the device on which ``function`` computes.
    """

    def __init__(self, function: Callable[..., Any], speed: str, device: torch.device) -> None:
        self.function, self.device = function, device
        self.use_graphs = lookup_option(SPEEDS, speed, "speed").fast and device.type == "cuda"
        self.graphs: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.call_count = 0

    def __call__(self, *inputs: Any) -> Any:
        self.call_count += 1
        # The first call may synchronise for initialisation and compilation.
        if not self.use_graphs or self.call_count == 1:
            return self.function(*inputs)
        with torch.cuda.device(self.device):  # streams and captures belong to the current GPU
            if self.call_count == 2:
                return self._call_with_sync_detection(inputs)
            return self._replay_graph(inputs)

    def _replay_graph(self, inputs: tuple[Any, ...]) -> Any:
        # The keys are part of the signature: the first feasibility label adds entries to a batch,
        # which an earlier graph would not read.
        signature = tuple((value.shape, *getattr(value, "sorted_keys", ())) for value in inputs)
        if signature not in self.graphs:
            self.graphs[signature] = CudaGraphModule(self.function, warmup=2, device=self.device)
        return self.graphs[signature](*inputs)

    def _call_with_sync_detection(self, inputs: tuple[Any, ...]) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self.function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        for warning in caught:
            if self.use_graphs and "called a synchronizing" in str(warning.message):
                self.use_graphs = False
                location = f"{warning.filename}:{warning.lineno}"
                warnings.warn(
                    f"{location} synchronises with the GPU, so its step is not captured",
                    stacklevel=3,
                )
        return result


@contextmanager
def reduced_matmul_precision(speed: str) -> Iterator[None]:
    """Use reduced-precision operands in float32 matrix products, where hardware accelerates them.

    The precision is TF32 on CUDA, and bfloat16 on a CPU with native support. Results stay float32.
    A precision that the caller has already set is left unchanged.

    Args:
        speed: a key of ``SPEEDS``. ``"eager"`` changes nothing.
    """
    cuda, cpu = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    fast, has_cuda = lookup_option(SPEEDS, speed, "speed").fast, torch.cuda.is_available()
    with ExitStack() as cleanup:
        if fast and has_cuda and cuda.fp32_precision == "none":
            cleanup.callback(setattr, cuda, "fp32_precision", "none")
            cleanup.callback(setattr, cuda, "allow_tf32", False)
            # This also sets fp32_precision. torch raises if the two flags disagree.
            cuda.allow_tf32 = True
        elif fast and not has_cuda and cpu_has_bfloat16() and cpu.fp32_precision == "none":
            cleanup.callback(setattr, cpu, "fp32_precision", "none")
            cpu.fp32_precision = "bf16"
        yield


def compile_function(
    function: Callable[..., Any], speed: str, device: torch.device
) -> Callable[..., Any]:
    """Wrap ``function`` in ``torch.compile`` and autocast on ``device``, as ``speed`` selects."""
    if lookup_option(SPEEDS, speed, "speed").compile:
        function = torch.compile(function, dynamic=False)
    return with_autocast(function, speed, device)


def with_autocast(
    function: Callable[..., Any], speed: str, device: torch.device
) -> Callable[..., Any]:
    """Wrap ``function`` in bfloat16 autocast on ``device`` if ``speed`` is ``"bfloat16"``."""
    if not lookup_option(SPEEDS, speed, "speed").bfloat16:
        return function
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)(function)
