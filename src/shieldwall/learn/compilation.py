"""How training is compiled and run on a CPU. Nothing here affects a GPU.

XLA's options come and go between versions, so pass them through `xla.tuned`.
"""

import os

# For gradient steps, where the time goes. Vectors are as wide as the processor has them.
FOR_LEARNING = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_parallel_codegen_split_count": 1}
# For code with a game in it. XLA's older generator compiles a game's many small operations in half
# the time. The newer one also computes a whole step again for each entry of a stacked output.
# From JAX 0.11 there is no choice.
FOR_PLAYING = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
FOR_RUNNING_ONCE = {**FOR_PLAYING, "xla_backend_optimization_level": 0}


def use_one_thread() -> None:
    """Keep XLA to one thread in this process and its children, unless the user chose a number.

    The networks are so small that handing work between threads costs more than it gains, and
    rounding then no longer depends on the number of cores. Call it before JAX computes anything.
    """
    os.environ.setdefault("PJRT_NPROC", "1")
