"""Values that a job was given, and that nothing we show may repeat."""

from __future__ import annotations

import json
from collections.abc import Iterable

# As for Airflow's masker: hiding every "1" would hide the output and no secret.
_SHORTEST_HIDDEN = 5


def written_forms(secret: str) -> set[str]:
    """As it is, and as it reads inside a quoted shell word or a JSON string."""
    in_json = (json.dumps(secret, ensure_ascii=is_escaped)[1:-1] for is_escaped in (True, False))
    return {secret, secret.replace("'", "'\"'\"'"), *in_json}


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = tuple(values)
        # By line, since output is shown by line, and the end of a file may hold only some lines of a value.
        lines = {line.strip() for value in self.values for line in value.splitlines()}
        lines = {line for line in lines if len(line) >= _SHORTEST_HIDDEN}
        self._forms = sorted({form for line in lines for form in written_forms(line)}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def hide(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, "***")
        return text


NO_SECRETS = Secrets()
