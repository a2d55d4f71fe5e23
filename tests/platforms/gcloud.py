"""A stand-in for `gcloud compute tpus tpu-vm scp|ssh`. Each host is a folder in $POD.

Like the real one, it runs a command again when its connection drops. $DROP names the steps whose
first connection to host 0 drops. The hosts find each other on loopback, as Slurm tasks would.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def ssh(hosts, index, command):
    home, port = hosts[index], os.environ["PORT"]
    environment = os.environ | {
        "HOME": str(home),
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": str(len(hosts)),
        "SLURM_PROCID": str(index),
        "SLURM_LOCALID": "0",
        "JAX_COORDINATOR_PORT": port,
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }
    options = {"args": ["bash", "-c", command], "cwd": home, "env": environment}
    step = command.partition(" uqjax-host ")[2].split()[0]
    if index == 0 and step in os.environ.get("DROP", "").split():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        lost = subprocess.Popen(**options, **pipes, start_new_session=True)
        time.sleep(0.5)
        lost.stdout.close()
        lost.stderr.close()
        os.killpg(lost.pid, signal.SIGHUP)
        print(f"The connection dropped during {step}. Retrying.", file=sys.stderr)
    return subprocess.run(**options, check=False).returncode


if __name__ == "__main__":
    hosts = sorted(Path(os.environ["POD"]).glob("host*"))
    if sys.argv[4] == "scp":
        for host in hosts:
            shutil.copy(sys.argv[-2], host / sys.argv[-1].partition(":")[2])
    else:
        with ThreadPoolExecutor() as pool:
            command = sys.argv[-1].removeprefix("--command=")
            sys.exit(max(pool.map(lambda index: ssh(hosts, index, command), range(len(hosts)))))
