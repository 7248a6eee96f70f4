#!/usr/bin/env bash
# Trains on chains whose lengths rise by a fixed schedule, with the settings and the tokens of a sweep's `static` arm.
# usage: lab/by_hand.sh SWEEP/static/seed-N OUT
set -euo pipefail

start=(--config "$1/config.toml")
tokens=0
for links in 6,11 8,14 10,17 12,20 14,23; do
    tokens=$((tokens + 80000))
    LINKS=$links stretch-train "${start[@]}" --set optim.lr=1e-3 --set budget_tokens=$tokens --out "$2/$tokens"
    start=(--fork "$2/$tokens")
done
