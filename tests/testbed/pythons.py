"""Other Pythons than Airflow's, as a cluster may have them."""

from pathlib import Path

from tests.testbed.machine import Unavailable
from tests.testbed.skipping import skip_if_unavailable

OLDEST, NEWER = "3.9", "3.13"


def python_of(version):
    path = Path(__file__).parents[2] / f".venv/pythons/{version}/bin/python"
    with skip_if_unavailable():
        if not path.exists():
            raise Unavailable(f"there is no Python {version}: run `make pythons`, which needs micromamba")
    return str(path)
