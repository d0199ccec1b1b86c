"""
How a command travels to a shell, and how its answer is told from login noise.

The login shell sees only ``BOOTSTRAP``, which is the same every time and valid in sh, csh and fish alike.
Arguments and variables follow on stdin, so they need no second quoting and have no length limit.
"""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._transport.process import Completed

# In a UTF-8 locale, `read` can drop a byte from text that is not UTF-8.
BOOTSTRAP = 'while read -r l; do if [ "$l" = BEGIN ]; then LC_ALL=C IFS= read -r -d "" s; eval "$s"; exit; fi; done'
# A start-up file that reads a few lines of stdin eats these in place of ours.
_PADDING = "\n" * 16


@dataclass(frozen=True)
class Frame:
    mark: str = field(default_factory=lambda: secrets.token_hex(12))

    def request(self, argv: Sequence[str], env: Mapping[str, str | None], cwd: str | None, setup: str | None) -> bytes:
        """The bytes to send before the command's own stdin."""
        # A trace left on by the set-up would print our marks, and the variables, which may be secrets.
        lines = [f"{{ eval {shlex.quote(setup)}; set +euvx; }} </dev/null >&2"] if setup else []
        lines += [f"printf %s {self.mark}", f"printf %s {self.mark} >&2"]
        for name, value in env.items():
            if value is not None:
                lines.append(f"export {name}={shlex.quote(value)}")
            else:
                lines.append(f"unset ${{!{name[:-1]}@}}" if name.endswith("*") else f"unset {name}")
        lines.append((f"cd -- {shlex.quote(cwd)} && " if cwd else "") + shlex.join(argv))
        lines.append(f"printf '{self.mark}%d{self.mark}' $? >&2")
        return to_bytes(f"{_PADDING}BEGIN\n" + "\n".join(lines) + "\0")

    def answer(self, raw: Completed) -> Completed | None:
        """The command's own output and exit code, or None if it was not seen to finish."""
        mark = self.mark.encode()
        _, began, stdout = raw.stdout.partition(mark)
        parts = raw.stderr.rsplit(mark, 3)
        if raw.returncode != 0 or not began or len(parts) != 4 or not parts[2].isdigit():
            return None
        return Completed(int(parts[2]), stdout, parts[1])
