"""What Airflow does to an operator's arguments, and which failures it retries."""

import pytest

from tests.testbed.scenario import Scenario, Source

ECHO_ARGV = "import json, os, sys; json.dump(sys.argv[1:], open(os.environ['BATCH_RESULT'], 'w'))"
AWKWARD = ["", "two  words", "line\n", 'it\'s "quoted"', "$HOME `id` \\", "{# note #}", "größe", "run.sh", "*"]
BAD_INPUT = {
    "unknown_connection": ({"conn_id": "nowhere"}, "There is no connection 'nowhere'"),
    "rendered_unit": ({"memory": "{{ 'lots' }}"}, "'lots'"),
    "unknown_partition": ({"partition": "nowhere"}, "partition"),
    "result_not_json": ({"command": 'echo oops > "$BATCH_RESULT"'}, "is not JSON"),
}


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "arguments") as scenario:

        def add(name, route, **arguments):
            scenario.add(name, route, deferrable=False, **arguments).gate.open()

        argv = ["python3", "-c", ECHO_ARGV, *AWKWARD, Source("literal('{{ kept }}')"), "{{ task.task_id }}"]
        add("argv_slurm", "slurm_ssh", command=argv)
        add("argv_htcondor", "htcondor_ssh", command=argv)
        add("bash", "slurm_here", command='a=(x y); echo "[${#a[@]}, {{ 6 * 7 }}, ${#a[0]}]" > "$BATCH_RESULT"')
        add("fail", "slurm_here", then="echo why >&2; exit 4", exit_codes={range(3, 6): "fail"}, retries=2)
        add("retry", "htcondor_here", then="exit 6", exit_codes={range(3, 6): "fail"}, retries=1)
        for name, (arguments, _) in BAD_INPUT.items():
            add(name, "slurm_here", retries=2, **arguments)
        scenario.start()
        yield scenario


@pytest.mark.parametrize("name", ["argv_slurm", "argv_htcondor"])
def test_argv_arrives_byte_for_byte_and_only_templates_are_rendered(tasks, name):
    assert tasks[name].wait() == ("success", 1), tasks[name].log()
    assert tasks[name].xcom() == [*AWKWARD, "{{ kept }}", name]


def test_bash_lengths_survive_beside_a_template(tasks):
    assert tasks["bash"].wait() == ("success", 1), tasks["bash"].log()
    assert tasks["bash"].xcom() == [2, 42, 1]


def test_exit_code_mapped_to_fail_is_not_retried_and_leaves_its_xcom(tasks):
    task = tasks["fail"]
    task.assert_ends("failed", tries=1, starts=1)
    job = task.xcom("job")
    assert (job["state"], job["cause"], job["exit_code"]) == ("failed", "exit", 4)
    assert f"stderr ({job['directory']}/stderr): why" in task.log()


def test_other_exit_codes_are_retried(tasks):
    tasks["retry"].assert_ends("failed", tries=2, starts=2)


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_is_named_and_not_retried(tasks, name):
    tasks[name].assert_ends("failed", tries=1, starts=0)
    assert BAD_INPUT[name][1] in tasks[name].log()
