"""Tiny wheels, and a stand-in for an installer that a test can hold up."""

import ensurepip
import shutil
import sysconfig
import zipfile
from pathlib import Path

from tests.testbed.backend import Gate


def make_wheel(directory, name, version="1.0", requires=()):
    """Its module has ``VERSION``."""
    directory.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


def add_pip(directory):
    """For a Python with no installer, as the site's is."""
    places = (Path(ensurepip.__file__).with_name("_bundled"), Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "."))
    shutil.copy(next(wheel for place in places for wheel in place.glob("pip-*.whl")), directory)


class GatedInstaller:
    """
    Found as ``uv`` after ``login_setup``. It waits at its ``gate``, and then installs the module ``tiny``.

    It fails if the requirements name ``broken``.
    """

    def __init__(self, directory):
        self.gate, self.pids = Gate(directory / "installer"), directory / "installer.pids"
        (tools := directory / "tools").mkdir()
        (tools / "uv").write_text(
            f"#!/bin/bash\necho $$ $PPID >{self.pids}; {self.gate.command}\n"
            "if grep broken requirements.txt; then echo 'No such package' >&2; exit 2; fi\n"
            "cd venv/lib/python*/site-packages && echo 'VERSION = \"1.0\"' >tiny.py\n"
        )
        (tools / "uv").chmod(0o755)
        self.login_setup = f"PATH={tools}:$PATH"
