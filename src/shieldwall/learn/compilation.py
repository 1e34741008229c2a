"""How many threads XLA trains with on a CPU. This is decided before JAX is imported."""

import os


def use_one_thread() -> None:
    """Keep XLA to one thread in this process and its children, unless the user chose a number.

    The networks are so small that handing work between threads costs more than it gains, and
    rounding then no longer depends on the number of cores. Call it before JAX computes anything.
    """
    os.environ.setdefault("PJRT_NPROC", "1")
