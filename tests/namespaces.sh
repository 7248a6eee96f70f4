#!/usr/bin/env bash
# Runs a command as two MPI ranks in two network namespaces, which reach each other only over a bridge. Needs root.
#
#   tests/namespaces.sh target/release/stretch-train --domain or --out run
set -euo pipefail

# All of it goes in namespaces of its own, which vanish with this process.
[ -n "${INSIDE:-}" ] || INSIDE=1 exec unshare --net --mount "$0" "$@"
mkdir -p /run/netns
mount -t tmpfs none /run/netns
ip link set lo up
ip link add bridge0 up type bridge
ip address add 10.77.0.254/24 dev bridge0
for node in 1 2; do
    ip netns add "10.77.0.$node"
    ip link add "port$node" up master bridge0 type veth peer name eth0 netns "10.77.0.$node"
    ip -n "10.77.0.$node" address add "10.77.0.$node/24" dev eth0
    ip -n "10.77.0.$node" link set eth0 up
    ip -n "10.77.0.$node" link set lo up
done

# It stands in for ssh, and gives each node a name of its own.
agent=/run/netns/agent
cat >"$agent" <<'END'
#!/bin/sh
node=$1
shift
exec nsenter --net="/run/netns/$node" unshare --uts sh -c "hostname node${node##*.}; $*"
END
chmod +x "$agent"
mpirun --allow-run-as-root --host 10.77.0.1,10.77.0.2 --mca plm_rsh_agent "$agent" --mca pml ob1 --mca btl self,tcp \
    --bind-to none -x RAYON_NUM_THREADS=1 "$@"
for node in 1 2; do ip -n "10.77.0.$node" -stats link show eth0 >&2; done
