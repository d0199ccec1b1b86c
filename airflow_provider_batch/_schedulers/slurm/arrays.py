"""Running only some elements of an array again. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.notation import parse_array

_SHAPE = re.compile(r"SLURM_ARRAY_TASK_(COUNT|MIN|MAX|STEP)")


def narrowed(spec: JobSpec, given: Mapping[str, Any], script: str, indexes: Sequence[int]) -> JobSpec | str:
    """As ``Scheduler.narrowed``. ``given`` are those of the spec's options that are for sbatch."""
    if shape := _SHAPE.search(f"{script} {spec.setup} {spec.command}"):
        return f"the {'script' if script else 'command'} reads {shape[0]}, which a smaller array would change"
    in_script = directives.parse(script).options if script else {}
    asked = (in_script | directives.from_mapping(given)[0]).get("array")
    throttle = parse_array(asked)[1] if asked else None
    array = ",".join(map(str, indexes)) + (f"%{throttle}" if throttle else "")
    others = {name: value for name, value in given.items() if name.lstrip("-") not in ("array", "a")}
    return replace(spec, options={**others, "array": array})
