"""Compiles the fast kernels for compute capability 8.0 and 9.0, and prints what each became. It needs no GPU.

scripts/cuda-env python benches/disassembly.py

It fails if a kernel lacks an instruction that it was written for.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "kernels" / "src"
INSTRUCTIONS = {
    "HMMA": r"\bHMMA\.16816\.F32\.BF16",
    "ldmatrix": r"\bLDSM\.",
    "128-bit cp.async": r"\bLDGSTS\.\S*128",
    "128-bit loads": r"\bLDG\.\S*128",
}
# By the start of a kernel's name.
MEANT = {
    "flash_(forward|queries|keys)|decode_prompt": ["HMMA", "ldmatrix", "128-bit cp.async"],
    "decode_own": ["HMMA", "128-bit loads"],
    "flash_add_shares|quantise_rows|.*_wide": ["128-bit loads"],
}
USAGE = re.compile(r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL)


def output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout


def report(capability: int, cubin: Path) -> list[str]:
    """Prints a line for each kernel, and returns what is missing."""
    flags = ["-O3", "-std=c++17", f"-I{SOURCE}/gpu", f"-I{SOURCE}/ops", "-DACT=bf16", f"-arch=sm_{capability}"]
    log = output("nvcc", *flags, "--cubin", "-Xptxas", "-v", f"{SOURCE}/gpu/fast_kernels.cu", "-o", str(cubin))
    functions = output("cuobjdump", "-sass", str(cubin)).split("Function : ")[1:]
    code = {function.split()[0]: function for function in functions}
    missing = [f"sm_{capability} has no {names}" for names in MEANT if not any(re.match(names, name) for name in code)]
    for name, spilled, registers in sorted(USAGE.findall(log)):
        counts = {kind: len(re.findall(pattern, code[name])) for kind, pattern in INSTRUCTIONS.items()}
        found = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        print(f"sm_{capability} {name:<24}{registers:>4} registers {spilled:>4} bytes spilled   {found}")
        meant = [kind for names, kinds in MEANT.items() if re.match(names, name) for kind in kinds]
        missing += [f"{name} has no {kind} on sm_{capability}" for kind in meant if not counts[kind]]
    return missing


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        faults = [fault for capability in (80, 90) for fault in report(capability, Path(folder) / "fast.cubin")]
    sys.exit("\n".join(faults) or None)
