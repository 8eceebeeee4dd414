"""Runs any command over several hosts. Start it once on each, with a work folder that all of them can reach:

python launch/distributed.py --coordinator=HOST:PORT --processes=2 --process=0 repair --data=... --workdir=...

On Cloud TPU, and under Slurm or Open MPI, JAX finds the first three by itself. A process uses all of its host's
devices, and several tasks on one host share its GPUs equally.
"""

import os

import jax
from absl import app, flags, logging

from trader_jax.cli.main import main
from trader_jax.runtime.devices import own_device_ids
from trader_jax.runtime.gpu_memory import share_gpu_memory

COORDINATOR = flags.DEFINE_string("coordinator", None, "The address and port at which process 0 listens.")
PROCESSES = flags.DEFINE_integer("processes", None, "How many processes take part.")
PROCESS = flags.DEFINE_integer("process", None, "This process's number, from 0.")


def join_and_run(argv):
    share_gpu_memory()
    jax.distributed.initialize(COORDINATOR.value, PROCESSES.value, PROCESS.value, own_device_ids(os.environ))
    main(argv[1:])


if __name__ == "__main__":
    # Orbax logs dozens of lines for each save.
    logging.set_verbosity(logging.WARNING)
    app.run(join_and_run, flags_parser=lambda argv: flags.FLAGS(argv, known_only=True))
