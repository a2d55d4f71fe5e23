#!/usr/bin/env bash
# Installs this checkout on every host of a Cloud TPU VM, and trains there:
#
#   train/launch_tpu.sh NAME ZONE --method=mcsd --dataset=cifar10 --workdir=gs://BUCKET/mcsd
#
# After a preemption, create the TPU again and repeat the command: the run resumes.
# PYTHON names the hosts' interpreter, which must be 3.11 or later.
set -euo pipefail

if [ $# -lt 3 ] || [[ " ${*:3}" != *" --workdir"[=\ ]gs://* ]]; then
  echo "usage: $0 NAME ZONE --workdir=gs://BUCKET/RUN [flags of uqjax train]" >&2
  exit 2
fi
name=$1 where=(--zone="$2" --worker=all)
shift 2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tar -czf "$scratch/uqjax.tar.gz" -C "$(dirname "$0")/.." --exclude=__pycache__ \
  pyproject.toml README.md LICENSE uqjax

gcloud compute tpus tpu-vm scp "${where[@]}" "$scratch/uqjax.tar.gz" "$name:uqjax.tar.gz"
gcloud compute tpus tpu-vm ssh "${where[@]}" "$name" --command="set -e
  rm -rf .uqjax/source && mkdir -p .uqjax/source && tar -xzf uqjax.tar.gz -C .uqjax/source
  $(printf '%q' "${PYTHON:-python3}") -m venv .uqjax/venv
  .uqjax/venv/bin/pip install -q 'jax[tpu]' './.uqjax/source[tensorboard]'"
gcloud compute tpus tpu-vm ssh "${where[@]}" "$name" \
  --command=".uqjax/venv/bin/uqjax train --distributed $(printf '%q ' "$@")"
