#!/usr/bin/env bash
# Installs this checkout on every host of a Cloud TPU VM, starts training there, and follows it:
#
#   train/launch_tpu.sh NAME ZONE --method=mcsd --dataset=cifar10 --workdir=gs://BUCKET/mcsd
#
# The job does not depend on this script or its connection. To come back to it:
#
#   train/launch_tpu.sh NAME ZONE status|follow|stop
#
# After a preemption, create the TPU again and repeat the first command: the run resumes.
# PYTHON names a version for uv to fetch, or an interpreter on the hosts. By default it is 3.12.
set -euo pipefail

usage() {
  echo "usage: $0 NAME ZONE --workdir=gs://BUCKET/RUN [flags of uqjax train]" >&2
  echo "       $0 NAME ZONE status|follow|stop" >&2
  echo "The workdir may also be an absolute path that every host shares." >&2
  exit 2
}

[ $# -ge 3 ] || usage
name=$1 where=(--zone="$2" --worker=all) here=$(dirname "$0")
shift 2

# The steps travel inside the command, so that none of them needs an earlier installation.
on_every_host() {
  gcloud compute tpus tpu-vm ssh "${where[@]}" "$name" \
    --command="$(printf '%q ' bash -c "$(cat "$here/tpu_host.sh")" uqjax-host "$@")"
}

if [ $# = 1 ] && [[ $1 =~ ^(status|follow|stop)$ ]]; then
  on_every_host "$1"
  exit
fi
[[ " $*" =~ \ --workdir[=\ ](gs:/)?/ ]] || usage

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar -czf "$scratch/uqjax.tar.gz" -C "$here/.." --exclude=__pycache__ \
  pyproject.toml README.md LICENSE uqjax

gcloud compute tpus tpu-vm scp "${where[@]}" "$scratch/uqjax.tar.gz" "$name:uqjax.tar.gz"
on_every_host install "${PYTHON:-3.12}"
on_every_host start "$(date -u +%Y%m%d-%H%M%S)-$$" "$@"
echo "The job has started. Ctrl-C leaves it running, and '$0 NAME ZONE stop' stops it." >&2
on_every_host follow
