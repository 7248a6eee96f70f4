#!/usr/bin/env bash
# One step on one and on two single-threaded ranks, three times in turn. Run it on a quiet machine with two free
# cores, after `cargo build --release --features mpi`.
set -euo pipefail
cd "$(dirname "$0")/.."

for ranks in 1 2 1 2 1 2; do
    # memory.reuse_gib is for each rank, so any other value would give two ranks less to compute.
    mpirun -n "$ranks" -x RAYON_NUM_THREADS=1 target/release/stretch bench --device cpu --json --set memory.reuse_gib=0 "$@"
done
