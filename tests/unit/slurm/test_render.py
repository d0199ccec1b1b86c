import pytest

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import Owner, new_key
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.render import render

KEY = new_key(None, Owner(), 1)
OURS = {"job-name", "comment", "export", "open-mode", "output", "error"}


def rendered(file="", extra=None, **arguments):
    source = f"#!/bin/sh\n#SBATCH {file}\ntrue\n"
    submission = Submission(JobSpec(script="a.sbatch", **arguments), KEY, "task", "/jobs/1", "/cwd", source)
    return render(submission, Settings.parse(extra or {}, conn_id="hpc", conn_type="slurm"))


def sent(*args, **arguments):
    return directives.parse(rendered(*args, **arguments).text).options


def request(*args, **arguments):
    return {name: value for name, value in sent(*args, **arguments).items() if name not in OURS}


def test_nothing_is_asked_for_unless_someone_asks():
    assert request() == {}


def test_argument_beats_options_beats_file_beats_defaults_across_the_memory_options():
    extra = {"defaults": {"memory": "1G"}}
    assert request("", extra) == {"mem": "1024M"}
    assert request("--mem-per-cpu=2G", extra) == {"mem-per-cpu": "2G"}
    assert request("--mem-per-cpu=2G", extra, options={"mem_per_gpu": "3G"}) == {"mem-per-gpu": "3G"}
    assert request("--mem-per-cpu=2G", extra, options={"mem_per_gpu": "3G"}, memory="0.5GB") == {"mem": "512M"}


def test_gpus_replace_only_the_gpus_of_gres():
    assert request("--gres=gpu:a100:4,nic:1", gpus=2) == {"gres": "nic:1", "gpus": "2"}
    assert request("--gres=gpu:4", gpus=0) == {}


def test_options_are_taken_in_each_spelling():
    options = {"--qos": "long", "ntasks_per_node": 2, "C": "avx", "exclusive": True, "requeue": False, "wckey": None}
    assert request("--requeue", options=options) == {
        "qos": "long",
        "ntasks-per-node": "2",
        "constraint": "avx",
        "exclusive": None,
    }


def test_memory_per_cpu_is_rounded_up():
    assert request("--ntasks=3", {"memory_per_cpu": True}, memory=1000, cpus=2)["mem-per-cpu"] == "167M"


@pytest.mark.parametrize(
    ("file", "limits", "expected"),
    [
        ("--mem=0", {"memory": "1G"}, {"mem": "1024M"}),
        ("-c4 --mem-per-cpu=1G", {"memory": "2G"}, {"cpus-per-task": "4", "mem-per-cpu": "512M"}),
        ("-t 0", {"walltime": "48h"}, {"time": "2-00:00:00"}),
        ("-N 2-8", {"nodes": 4}, {"nodes": "2-4"}),
        ("--gres=gpu:a100:8,nic:9", {"gpus": 2}, {"gres": "gpu:a100:2,nic:9"}),
    ],
)
def test_users_file_is_clamped_with_a_warning(file, limits, expected):
    assert request(file, {"limits": limits}) == expected
    [warning] = rendered(file, {"limits": limits}).warnings
    assert "above the connection's limit" in warning


def test_priority_is_niceness_and_cannot_be_raised():
    assert (request(priority=-5), request(priority=5)) == ({"nice": "5"}, {"nice": "0"})
    assert "only operators" in rendered(priority=5).warnings[0]


def test_users_name_comment_and_hold_are_kept_and_wait_is_dropped():
    file = "-J mine --comment=note --hold --wait"
    assert (sent(file)["job-name"], sent(file)["comment"], request(file)) == ("mine", "note", {"hold": None})
    assert rendered(file).user_hold


@pytest.mark.parametrize(
    ("file", "arguments", "warning"),
    [
        ("", {"gpus": 2, "options": {"gpus": "a100:2"}}, "The argument gpus (2) overrides the option --gpus=a100:2"),
        ("--gres=gpu:a100:2", {"gpus": 2}, "The argument gpus (2) overrides the line #SBATCH --gres=gpu:a100:2"),
        (
            "",
            {"memory": "1G", "options": {"mem_per_cpu": 5}},
            "The argument memory (1G) overrides the option --mem-per-cpu=5",
        ),
        ("--mem=1G -t 60 -c 2", {"memory": 1024, "walltime": "1h", "cpus": 2}, None),
        ("--mem=5", {"memory": "1G", "options": {"mem": False}, "extra": {"defaults": {"memory": 7}}}, None),
    ],
)
def test_argument_that_changes_what_the_user_wrote_is_warned_of(file, arguments, warning):
    assert rendered(file, **arguments).warnings == ((warning,) if warning else ())


def test_blanks_are_dropped_from_names_and_kept_in_text():
    given = sent(options={"partition": "a, b ", "qos": ["x "], "mem": 0, "comment": "a, b "})
    assert [given[name] for name in ("partition", "qos", "mem", "comment")] == ["a,b", "x", "0", "a, b "]


def test_uploaded_script_that_looks_for_its_neighbours_is_warned_of():
    source = "#!/bin/sh\nscontrol show job $SLURM_JOB_ID | grep Command=\n"
    submission = Submission(JobSpec(local_script="a.sh"), KEY, "task", "/jobs/1", "/cwd", source, "a.sh")
    [warning] = render(submission, Settings.parse({}, conn_id="hpc", conn_type="slurm")).warnings
    assert "uploaded alone" in warning


def test_file_that_all_runs_share_is_not_appended_to():
    assert [sent(file).get("open-mode") for file in ("", "-o %j.log", "-o results.txt")] == ["append", "append", None]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"wra": "true"}, "--wrap cannot be used"),
        ({"test_only": True}, "--test-only cannot be used"),
        ({"qos": "a\n#SBATCH --uid=0"}, "one line"),
        ({"request_memory": "1G"}, "submit command of HTCondor"),
        ({"+JobFlavour": '"long"'}, "submit command of HTCondor"),
        ({"qos x": 1}, "not the name of an sbatch option"),
        ({"mem": "1.5G"}, "--mem: '1.5G' is not a Slurm size"),
        ({"comment": "x" * 1025}, "longer than the limit"),
    ],
)
def test_bad_option_is_refused_by_name(options, words):
    with pytest.raises(InvalidInput, match=words):
        rendered(options=options)
