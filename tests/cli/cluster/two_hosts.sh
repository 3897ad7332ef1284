#!/usr/bin/env bash
# Usage: unshare --net --mount two_hosts.sh COMMAND...
# Runs a launcher beside two hosts, 10.0.0.1 and 10.0.0.2, each with a network and a name of its own.
# All of it lies within the namespaces of the call, and ends with them. The last line on standard
# error is the number of bytes that the second host received.
#
# The launcher in turn calls this script as it would ssh: two_hosts.sh HOST COMMAND...
set -euo pipefail

if [[ $1 == 10.0.0.* ]]; then
  name=host${1##*.}
  shift
  exec ip netns exec "$name" unshare --uts sh -c "hostname $name; $*"
fi

mount -t tmpfs none /run
ip link set lo up
ip link add hub type bridge
ip address add 10.0.0.254/24 dev hub
ip link set hub up
for number in 1 2; do
  name=host$number
  ip netns add "$name"
  ip link add "$name" type veth peer name eth0 netns "$name"
  ip link set "$name" master hub up
  ip -netns "$name" address add "10.0.0.$number/24" dev eth0
  ip -netns "$name" link set eth0 up
  ip -netns "$name" link set lo up
done
"$@"
ip netns exec host2 cat /sys/class/net/eth0/statistics/rx_bytes >&2
