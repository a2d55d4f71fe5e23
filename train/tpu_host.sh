# The steps that launch_tpu.sh runs on each host. When a connection drops, gcloud runs the step
# again, perhaps while the first attempt goes on. So every step is safe to repeat.
set -euo pipefail
base=$HOME/.uqjax
mkdir -p "$base/jobs"

# A job holds job.lock for as long as it lives, and the kernel frees it however the job ends.
is_running() { ! flock --shared --nonblock "$base/job.lock" true; }
wait_for_the_end() { flock --shared "$base/job.lock" true; }

refuse() {
  echo "error: $(hostname): $1" >&2
  exit 2
}

refuse_a_second_job() {
  refuse "A job is already running. Use 'follow' to watch it, or 'stop' to save and end it."
}

# Waits for an earlier attempt at a step, and lets this one outlive its connection.
take_turn() {
  trap '' HUP PIPE
  exec 8> "$base/step.lock"
  flock 8
}

install() {
  take_turn
  if is_running; then refuse_a_second_job; fi
  rm -rf "$base/source" "$base/venv"
  mkdir "$base/source"
  tar -xzf "$HOME/uqjax.tar.gz" -C "$base/source"
  # The stock image has Python 3.10, which is too old for JAX but can install uv.
  PATH=$PATH:$base/uv/bin
  {
    { command -v uv || python3 -m pip install --target "$base/uv" uv; } &&
      uv venv --python "$1" "$base/venv" &&
      uv pip install --python "$base/venv" 'jax[tpu]' "$base/source[tensorboard]"
  } > "$base/install.log" 2>&1 || refuse "The installation failed: $(tail "$base/install.log")"
}

start() {
  local job=$base/jobs/$1
  shift
  take_turn
  if [ -e "$job/pid" ]; then return; fi # An earlier attempt has started this very job.
  exec 9> "$base/job.lock"
  flock --wait 2 9 || refuse_a_second_job
  mkdir -p "$job"
  touch "$job/output" "$job/log"
  ln -sfn "$job" "$base/latest"
  # The wrapper outlasts SIGTERM, so that it can record the status after the job has saved.
  setsid bash -c 'trap : TERM; "$@"; echo $? > "$0"' "$job/status" \
    "$base/venv/bin/uqjax" train --distributed "$@" \
    < /dev/null > "$job/output" 2> "$job/log" 8>&- &
  echo $! > "$job/pid"
}

follow() {
  [ -e "$base/latest" ] || refuse "No job has been started."
  wait_for_the_end &
  tail --lines=+1 --follow --sleep-interval=0.2 --pid=$! "$base/latest/log" >&2
  cat "$base/latest/output"
  [ -s "$base/latest/status" ] || refuse "The job was killed. Launch it again to resume."
  exit "$(cat "$base/latest/status")"
}

status() {
  if [ ! -e "$base/latest" ]; then
    echo "$(hostname): no job has been started"
    return
  fi
  local state="was killed"
  if is_running; then
    state="is running"
  elif [ -s "$base/latest/status" ]; then
    state="ended with status $(cat "$base/latest/status")"
  fi
  echo "$(hostname): the job $state. Its log is $(readlink "$base/latest")/log"
  tail --lines=3 "$base/latest/log"
}

signal() {
  # Another host's signal may end the job between these two commands.
  if is_running; then kill "-$1" -- "-$(cat "$base/latest/pid")" 2> /dev/null || true; fi
}

stop() {
  signal TERM
  # A job that hangs, as when another host has gone, would never get to save.
  flock --shared --wait "${UQJAX_STOP_SECONDS:-300}" "$base/job.lock" true || signal KILL
  wait_for_the_end
  status
}

"$@"
