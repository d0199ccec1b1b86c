"""File systems that are small, or forbid programs."""

from contextlib import contextmanager

from tests.testbed import machine
from tests.testbed.skipping import skip_if_unavailable


@contextmanager
def mounted(directory, options):
    """For the block, ``directory`` is an empty tmpfs with these mount options."""
    with skip_if_unavailable():
        machine.require_root_on_debian()
        machine.require_namespaces()
    machine.run("mount", "-t", "tmpfs", "-o", options, "tmpfs", directory)
    try:
        yield directory
    finally:
        machine.run("umount", "--lazy", directory)
