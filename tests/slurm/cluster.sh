#!/usr/bin/env bash
# Runs a command while a one-node Slurm listens on loopback. It needs root, and Debian's slurm-wlm and munge.
#
#     tests/slurm/cluster.sh tests/slurm/array.sh target/debug/ldede-patch
set -euo pipefail

# Slurm listens at the address of the host's name, so it gets a namespace in which that is localhost.
if [ "$(hostname)" != localhost ]; then
    exec unshare --uts bash -c 'hostname localhost && exec "$@"' - "$0" "$@"
fi

state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
stop() {
    local code=$?
    [ "$code" = 0 ] || tail -n 20 "$state"/*.log >&2
    scancel --quiet --user=root || true
    # A job cannot end once munged has gone.
    timeout 30 bash -c 'until [ -z "$(squeue --noheader)" ]; do sleep 0.2; done' || true
    local daemons
    daemons=$(jobs -p)
    disown -a
    xargs --no-run-if-empty kill -KILL <<<"$daemons"
    rm -rf "$state"
}
trap stop EXIT

cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state/saved
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONF

mungekey --create --keyfile="$state/munge.key"
munged --foreground --force --socket="$state/munge.socket" --key-file="$state/munge.key" \
    --pid-file="$state/munged.pid" --seed-file="$state/munged.seed" 2>"$state/munged.log" &
timeout 20 bash -c "until [ -S '$state/munge.socket' ]; do sleep 0.1; done"
slurmctld -D 2>"$state/slurmctld.log" >&2 &
slurmd -D -N localhost 2>"$state/slurmd.log" >&2 &
timeout 60 bash -c 'until [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; do sleep 0.5; done'

"$@"
