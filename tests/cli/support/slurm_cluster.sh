#!/usr/bin/env bash
# A Slurm cluster on this machine. Each node has its own network, host name, processes, /dev/shm and
# two made-up GPUs. Nothing reaches outside the namespaces of `start`, and all files are in the
# working folder.
#
#   unshare --net --mount --uts --pid --fork --kill-child --mount-proc slurm_cluster.sh start NODES
#       runs it until standard input closes.
#   slurm_cluster.sh boot N, slurm_cluster.sh unplug N
#       within those namespaces, switch node N on, and off without a word to the others.
set -euo pipefail
export SLURM_CONF=$PWD/slurm.conf PATH=$PATH:/usr/sbin:/sbin

write_configuration() {
  cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=login(10.0.0.254)
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=8
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n/spool
TmpFS=$PWD/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
SlurmdTimeout=300
MessageTimeout=5
KillWait=2
ReturnToService=2
GresTypes=gpu
NodeName=node[1-$1] NodeAddr=10.0.0.[1-$1] CPUs=4 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
END
  echo CgroupPlugin=cgroup/v1 >cgroup.conf # Unused, but slurmd fails if it has to detect one.
  echo "Name=gpu File=/run/gpu[0-1]" >gres.conf
  { echo 127.0.0.1 localhost && echo 10.0.0.254 login && seq -f '%g' "$1" | sed 's/.*/10.0.0.& node&/'; } >hosts
  echo 'hosts: files' >nsswitch.conf
}

start() {
  write_configuration "$1"
  mount -t tmpfs -o mode=755 none /run
  for file in hosts nsswitch.conf; do mount --bind "$file" "/etc/$file"; done
  for gpu in 0 1; do mknod "/run/gpu$gpu" c 1 3; done
  hostname login
  ip link set lo up
  ip link add hub type bridge
  ip address add 10.0.0.254/24 dev hub
  ip link set hub up
  mungekey --create --force --keyfile munge.key
  munged --force --key-file "$PWD/munge.key" --socket /run/munge.socket --pid-file /run/munge.pid \
    --seed-file /run/munge.seed --log-file "$PWD/munge.log"
  slurmctld -D >slurmctld.log 2>&1 &
  for ((number = 1; number <= $1; ++number)); do
    local name=node$number
    mkdir -p "$name/spool"
    ip netns add "$name"
    ip link add "$name" type veth peer name eth0 netns "$name"
    ip link set "$name" master hub
    ip -netns "$name" address add "10.0.0.$number/24" dev eth0
    ip -netns "$name" link set eth0 up
    ip -netns "$name" link set lo up
    boot "$number"
  done
  echo ready
  read -r _ || :
}

# The shell is the node's init process, which reaps orphans.
boot() {
  ip link set "node$1" up
  ip netns exec "node$1" unshare --uts --pid --fork --mount-proc bash -c \
    "hostname node$1 && mount -t tmpfs none /dev/shm && slurmd -D -c -b -N node$1; :" \
    </dev/null >>"node$1.log" 2>&1 &
}

unplug() {
  ip link set "node$1" down
  ip netns pids "node$1" | xargs kill -KILL || :
}

"$@"
