"""Getting the kernels ready for a service in this process."""

from srgrad_service.settings import require_supported_system

_ready = False


def prepare_kernels(left_out: tuple[str, ...] | None = None) -> None:
    """Compile and load them all. A command may first say which it will not need, and then loads on demand."""
    global _ready
    require_supported_system()
    # Importing this needs a supported system.
    from srgrad_engine.native.warming import load_kernels, warm_kernels

    if not _ready:
        warm_kernels(left_out or ())
        if left_out is None:
            load_kernels()
    _ready = True
