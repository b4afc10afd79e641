"""The roofline bound on a call's time, from its FLOPs and bytes and the device's peak rates."""

import time
import weakref
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

GATHER_OPS = (torch.ops.aten.index, torch.ops.aten.gather, torch.ops.aten.index_select)


class Cost(NamedTuple):
    flop_count: int  # of matrix products and convolutions
    bytes_read: int  # from storages that existed before the call, each counted once
    peak_bytes: int  # bytes_read, plus the peak of the call's own allocations


class _CostCounter(TorchDispatchMode):
    """Counts FLOPs, and the bytes that are read or allocated at each storage address."""

    def __init__(self):
        super().__init__()
        self.flop_count, self.peak_allocated = 0, 0
        self.read, self.allocated = {}, {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        outputs = [leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        if count_flops := flop_registry.get(function.overloadpacket):
            self.flop_count += count_flops(*args, **kwargs or {}, out_val=result)
        if function.is_view:
            return result
        for tensor in filter(torch.is_tensor, tree_leaves(args)):
            address = tensor.untyped_storage().data_ptr()
            if address not in self.allocated:
                size = min(tensor.nbytes, tensor.untyped_storage().nbytes())
                if function.overloadpacket in GATHER_OPS:
                    size = min(size, outputs[0].nbytes)
                self.read[address] = max(self.read.get(address, 0), size)
        for storage in (output.untyped_storage() for output in outputs):
            address = storage.data_ptr()
            if address not in self.read and address not in self.allocated:
                self.allocated[address] = storage.nbytes()
                weakref.finalize(storage, self.allocated.pop, address, None)
        self.peak_allocated = max(self.peak_allocated, sum(self.allocated.values()))
        return result


def measure_cost(call):
    """The cost of the torch operations in one eager ``call``, after a warm-up call."""
    call()
    with _CostCounter() as counter:
        call()
    bytes_read = sum(counter.read.values())
    return Cost(counter.flop_count, bytes_read, bytes_read + counter.peak_allocated)


def measure_seconds(call, device, repeats=1):
    """The mean wall-clock time of ``call`` on ``device``."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def measure_peak_rates(device, dtype):
    """FLOPs per second in a large matrix product, and bytes per second in a large copy."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    source, target = torch.randn(2, 2**25, device=device)
    matmul_seconds = min(measure_seconds(lambda: matrix @ matrix, device, 3) for _ in range(4))
    copy_seconds = min(measure_seconds(lambda: target.copy_(source), device, 3) for _ in range(4))
    return 2 * size**3 / matmul_seconds, 2 * source.nbytes / copy_seconds
