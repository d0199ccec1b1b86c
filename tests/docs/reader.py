"""Someone who follows the tutorial: saves its files, types its commands, and looks for the lines that it shows."""

import os
import re
import subprocess

from tests.docs.pages import TUTORIAL, blocks


class Reader:
    """Works in ``folder``, which is also its home, with the ``airflow`` in ``programs``."""

    def __init__(self, folder, programs):
        self._folder = folder
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTHON"))}
        self._env |= {"HOME": str(folder), "PATH": f"{programs}:{os.environ['PATH']}", "COLUMNS": "300"}
        self._exports = []
        self.lines_seen = 0

    def export(self, name, value):
        self._env[name] = str(value)

    def follow(self, step, own_values=None):
        """``own_values`` maps the step's placeholders to what the reader puts in their place."""
        [text] = re.findall(rf"^## {step}\. .*?(?=^## )", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE)
        for placeholder, value in (own_values or {}).items():
            assert placeholder in text
            text = text.replace(placeholder, str(value))
        printed = ""
        for language, content in blocks(text):
            if language == "python":
                (self._folder / content.splitlines()[0].removeprefix("# ")).write_text(content)
            elif language == "text":
                self._look_for(content, printed)
            elif "pip install" not in content:  # the caller has done that
                printed = self._type(content)

    def _type(self, commands):
        assert "example.org" not in commands
        argv = ["bash", "-ec", "\n".join([*self._exports, commands])]
        self._exports += re.findall(r"^export .*", commands, re.MULTILINE)
        ended = subprocess.run(
            argv, cwd=self._folder, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert ended.returncode == 0, ended.stdout[-5000:]
        return re.sub(r"\x1b\[[\d;]*m", "", ended.stdout)

    def _look_for(self, lines, printed):
        for line in lines.splitlines():
            assert re.search(".*".join(map(re.escape, line.split("…"))), printed), f"{line}\n{printed[-5000:]}"
            self.lines_seen += 1
