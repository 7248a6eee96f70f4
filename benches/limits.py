"""Measures the two limits that floors are computed from. Arguments: cpu|cuda and the side of a square matrix."""

import json
import sys
import time
from collections.abc import Callable

import torch

REPEATS = 10


def main(device: str, side: int) -> None:
    on_gpu = device == "cuda"
    a, b, c = torch.randn(3, side, side, device=device, dtype=torch.bfloat16 if on_gpu else torch.float32)

    def seconds(work: Callable[[], object]) -> float:
        """Of the second round; the first warms up."""
        for _ in range(2):
            start = time.perf_counter()
            for _ in range(REPEATS):
                work()
            if on_gpu:
                torch.cuda.synchronize()
        return (time.perf_counter() - start) / REPEATS

    product, copy = seconds(lambda: torch.matmul(a, b, out=c)), seconds(lambda: c.copy_(a))
    print(json.dumps({"matmul_gflop_s": 2 * side**3 / product / 1e9, "copy_gb_s": 2 * a.nbytes / copy / 1e9}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
