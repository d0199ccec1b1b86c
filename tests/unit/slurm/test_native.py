import pytest

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.slurm import rest


@pytest.mark.parametrize(
    ("text", "number", "seconds", "flags"),
    [
        ("B:USR1@0", "10", 0, ["BATCH_JOB"]),
        ("rb:sigusr2@120", "12", 120, ["BATCH_JOB", "RESERVATION_JOB"]),
        ("15", "15", 60, []),
    ],
)
def test_signal_becomes_three_fields_of_slurmrestd(text, number, seconds, flags):
    expected = {"kill_warning_signal": number, "kill_warning_delay": seconds, "kill_warning_flags": flags}
    assert rest._fields({"signal": text}) == expected


@pytest.mark.parametrize("text", ["", "B:", "USR3", "X:USR1", "0", "99", "USR1@", "USR1@-1", "USR1@70000", "USR1@1m"])
def test_bad_signal_is_refused_by_name(text):
    with pytest.raises(InvalidInput, match=f"--signal={text} is not a value"):
        rest._fields({"signal": text})
