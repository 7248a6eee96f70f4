#!/usr/bin/env bash
# Whole steps on a CPU, a JSON line each: TRL, stretch beside it, and how stretch scales. Run it on a quiet machine,
# after `cargo build --release`, with PYTHON naming an interpreter that has tests/parity/requirements.txt.
set -euo pipefail
cd "$(dirname "$0")/.."

# bf16 is TRL's faster type only where the processor has instructions for it.
dtype=$(grep -qE 'avx512_bf16|amx_bf16' /proc/cpuinfo && echo bfloat16 || echo float32)
echo "TRL, $dtype"
MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184 "${PYTHON:-python3}" benches/trl_peer.py --dtype "$dtype" 2>/dev/null

while read -ra arguments; do
    echo "stretch bench ${arguments[*]}"
    target/release/stretch bench --device cpu --json "${arguments[@]}"
done <<END

--set memory.reuse_gib=0
--n 2 --prompt-tokens 48 --new-tokens 16 --set memory.reuse_gib=0
--n 20 --prompt-tokens 48 --new-tokens 16 --set memory.reuse_gib=0
--n 2 --prompt-tokens 480 --new-tokens 160 --set memory.reuse_gib=0
END
