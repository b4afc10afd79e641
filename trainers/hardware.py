"""Device selection and hardware capability detection."""

import torch


def select_device(name: str) -> torch.device:
    """Return the device called ``name``. ``"auto"`` selects CUDA if available, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name).partition(":")[0] not in ("cpu", "cuda"):
        raise ValueError(f"device must be auto, cpu or cuda, got {name!r}")
    if name != "cpu" and not torch.cuda.is_available():
        raise ValueError(f"device={name}, but torch finds no CUDA device")
    return torch.device(name)


def describe_hardware(device: torch.device) -> str:
    """Return the GPU model or the CPU thread count of ``device``, for a run's metrics."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    thread_count = torch.get_num_threads()
    return "CPU, 1 thread" if thread_count == 1 else f"CPU, {thread_count} threads"


def detect_fastest_speed(device: torch.device) -> str:
    """Return the fastest key of ``SPEEDS`` that this machine supports on ``device``."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(1, device=device))
    except RuntimeError:  # torch.compile needs a C++ compiler, with OpenMP and Python's headers
        return "fast"
    has_bfloat16 = (
        torch.cuda.is_bf16_supported(False) if device.type == "cuda" else cpu_has_bfloat16()
    )
    return "bfloat16" if has_bfloat16 else "compile"


def cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()
