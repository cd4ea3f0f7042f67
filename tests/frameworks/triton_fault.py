"""A Triton kernel that writes far outside its tensor on its last launch."""

import torch
import triton
import triton.language as tl


@triton.jit
def poke(values, offset):
    tl.store(values + offset + tl.arange(0, 32), 1.0)


values = torch.zeros(32, device="cuda")  # allocates
for offset in (0, 0, 1 << 40):
    poke[(1,)](values, offset)  # faults
    values.cpu()  # notices
