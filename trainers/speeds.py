"""What each value of ``speed=`` enables."""

from typing import NamedTuple


class Speed(NamedTuple):
    """The optimisations of one ``speed`` level."""

    fast: bool = False  # CUDA graphs and reduced_matmul_precision
    compile: bool = False  # torch.compile
    bfloat16: bool = False  # autocast to bfloat16


SPEEDS = {
    "eager": Speed(),
    "fast": Speed(fast=True),
    "compile": Speed(fast=True, compile=True),
    "bfloat16": Speed(fast=True, compile=True, bfloat16=True),
}
