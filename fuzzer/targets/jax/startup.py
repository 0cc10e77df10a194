"""The settings that JAX reads as its backend starts."""

from fuzzer.processes.settings import default_environment


def configure_jax(threads: int | None = None) -> None:
    # It would take three quarters of a GPU's memory, and leave too little for a second process.
    default_environment(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if threads:
        default_environment(PJRT_NPROC=str(threads))  # JAX has no other setting.
