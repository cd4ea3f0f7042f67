"""A CuPy raw kernel that writes far outside its array on its last launch."""

import cupy

SOURCE = """
extern "C" __global__ void poke(float *values, long long offset) { values[offset + threadIdx.x] = 1; }
"""

poke = cupy.RawKernel(SOURCE, "poke")
values = cupy.zeros(32, dtype=cupy.float32)  # allocates
for offset in (0, 0, 1 << 40):
    poke((1,), (32,), (values, cupy.int64(offset)))  # faults
    values.get()  # notices
