"""Prints the PTX that Triton makes of a tiled bf16 matrix product for sm_80. It needs no GPU.

Triton's output runs on real hardware everywhere, so it is an independent check of how the stand-in reads `mma.sync`,
`ldmatrix` and `cp.async`. Launch it with 128 threads, a block for each 64 x 64 tile, and the shared memory named last.
"""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def product(a, b, c, n, k):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        total += tl.dot(
            tl.load(a + rows[:, None] * k + inner[None, :]), tl.load(b + inner[:, None] * n + columns[None, :])
        )
    tl.store(c + rows[:, None] * n + columns[None, :], total)


signature = dict(a="*bf16", b="*bf16", c="*fp32", n="i32", k="i32")
aligned = {(position,): [["tt.divisibility", 16]] for position in range(5)}
kernel = triton.compile(triton.compiler.ASTSource(product, signature, attrs=aligned), target=GPUTarget("cuda", 80, 32))
print(kernel.asm["ptx"])
print("// dynamic shared memory:", kernel.metadata.shared)
