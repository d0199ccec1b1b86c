"""Tasks, typed GPUs and options by connection type, from the arguments to what each scheduler is sent."""

import pytest
from airflow.sdk import DAG

from airflow_provider_batch import BatchJobOperator, HTCondorDagOperator, InvalidInput, JobSpec
from airflow_provider_batch._model import work
from airflow_provider_batch._model.options import options_for
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.stored import decode, encode
from airflow_provider_batch._schedulers.htcondor.dag_files import Outline
from airflow_provider_batch._schedulers.htcondor.dag_render import NodeVariables
from airflow_provider_batch._schedulers.htcondor.requests import device_is
from tests.unit.htcondor import test_render as htcondor
from tests.unit.slurm import test_render as slurm

BY_TYPE = {"comment": "x", "qos": "short", "slurm": {"qos": "long"}, "htcondor": {"+Project": '"lab"'}}


def operator(kind=BatchJobOperator, **arguments):
    with DAG("dag"):
        return kind(task_id="task", **arguments)


def settings(conn_type="slurm", **extra):
    return Settings.parse(extra, conn_id="hpc", conn_type=conn_type)


def submit_commands(*source, **arguments):
    lines = (line.partition("=") for line in htcondor.render(*source, **arguments).text.splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


@pytest.mark.parametrize(
    ("given", "gpu_type", "count"),
    [
        (2, None, 2),
        ("gpu:2", None, 2),
        (" a100:2 ", "a100", 2),
        ("gpu:a100:2", "a100", 2),
        ("a100_3g.20gb:1", "a100_3g.20gb", 1),
        ("2080:4", "2080", 4),
        ("a100:0", None, 0),
    ],
)
def test_gpus_are_a_count_with_or_without_a_type(given, gpu_type, count):
    spec = JobSpec(command="true", gpus=given)
    assert spec.resources == Resources(gpus=count, gpu_type=gpu_type)
    assert JobSpec(**spec.to_json()).resources == spec.resources


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(
            ({"gpus": text}, "nor a type and a number")
            for text in ("a100", "a100:", ":2", "a100:-1", "a100:1,v100:1", 'a"b:1', "a b:1", "a\nb:1", True)
        ),
        ({"ntasks": 0}, "ntasks=0 is not a number of at least 1"),
        ({"ntasks_per_node": "all"}, "ntasks_per_node='all' is not a number"),
        ({"ntasks": 5, "nodes": 2, "ntasks_per_node": 2}, "ntasks=5 do not fit nodes=2 with ntasks_per_node=2"),
        ({"options": {"slrum": {"qos": "long"}}}, "Unknown connection type 'slrum'. Did you mean 'slurm'"),
        ({"options": {"slurm": "--qos=long"}}, r"options\['slurm'\] must be a dict"),
        ({"options": {"slurm": {"slurm": {"qos": "long"}}}}, r"options\['slurm'\] must be a dict"),
    ],
    ids=str,
)
def test_bad_request_is_refused_in_a_dag_a_spec_and_a_connection(arguments, words):
    for make in (operator, JobSpec):
        with pytest.raises(InvalidInput, match=words):
            make(command="true", **arguments)
    with pytest.raises(InvalidInput, match=words):
        settings(defaults=arguments)


def test_templates_are_checked_once_they_are_rendered():
    task = operator(command="true", ntasks="{{ 2 * 2 }}", gpus="{{ 'a100' }}:2", options={"slurm": {"qos": "{{ 1 }}"}})
    task.render_template_fields({})
    assert (task.ntasks, task.gpus, task.options) == ("4", "a100:2", {"slurm": {"qos": "1"}})
    assert operator(command="true", options={"slurm": "{{ params.options }}"}).options


def test_tasks_are_refused_for_a_dag_file():
    with pytest.raises(InvalidInput, match="ntasks cannot be used with dag_file"):
        operator(HTCondorDagOperator, dag_file="a.dag", ntasks=2)


@pytest.mark.parametrize(
    ("given", "tasks"),
    [({}, 1), ({"nodes": 3}, 3), ({"nodes": 3, "ntasks_per_node": 2}, 6), ({"ntasks": 5, "ntasks_per_node": 2}, 5)],
)
def test_tasks_are_counted_as_slurm_does(given, tasks):
    assert Resources.parse(given).tasks == tasks


def test_gpu_type_goes_with_the_count_that_wins():
    typed = JobSpec(command="true", gpus="a100:2")
    assert Resources(cpus=2).over(typed.resources).gpu_type == "a100"
    assert Resources(gpus=1).over(typed.resources) == Resources(gpus=1)
    assert typed.with_resources(Resources(memory=5)).gpus == "a100:2"
    assert typed.with_resources(Resources(gpus=1)).gpus == 1


def test_limits_cut_counts_and_keep_the_type_of_any_gpus_left():
    asked = Resources.parse({"gpus": "a100:4", "ntasks": 8, "ntasks_per_node": 4})
    cut, warnings = asked.clamp(settings(limits={"gpus": "v100:1", "ntasks": 2, "ntasks_per_node": 2}).limits)
    assert (cut.arguments(), len(warnings)) == ({"gpus": "a100:1", "ntasks": 2, "ntasks_per_node": 2}, 3)
    assert asked.clamp(Resources(gpus=0))[0].gpu_type is None


def test_options_of_the_connections_type_beat_the_plain_ones_and_others_are_left_out():
    assert options_for(BY_TYPE, "slurm") == {"comment": "x", "qos": "long"}
    assert options_for(BY_TYPE | {"batch_local": None}, "batch_local") == {"comment": "x", "qos": "short"}
    defaults = settings("htcondor", defaults={"options": BY_TYPE}).defaults
    assert defaults.options == {"comment": "x", "qos": "short", "+Project": '"lab"'}


def test_slurm_is_sent_tasks_and_typed_gpus():
    sent = slurm.request(nodes=2, ntasks=8, ntasks_per_node=4, cpus=2, gpus="a100:2")
    assert sent == {"nodes": "2", "ntasks": "8", "ntasks-per-node": "4", "cpus-per-task": "2", "gpus": "a100:2"}


def test_on_slurm_arguments_beat_the_script_which_beats_the_defaults_and_limits_cut_all():
    extra = {"defaults": {"ntasks": 2, "gpus": "v100:1"}}
    assert slurm.request("", extra) == {"ntasks": "2", "gpus": "v100:1"}
    assert slurm.request("-n 4 --gres=gpu:1", extra) == {"ntasks": "4", "gres": "gpu:1"}
    assert slurm.request("-n 4 --gres=gpu:1", extra, ntasks=6, gpus="a100:2") == {"ntasks": "6", "gpus": "a100:2"}
    assert "gpus (a100:2) overrides" in slurm.rendered("--gres=gpu:1", gpus="a100:2").warnings[0]
    limits = {"limits": {"ntasks": 3, "gpus": 1}}
    assert slurm.request("-n 4", limits, gpus="a100:2") == {"ntasks": "3", "gpus": "a100:1"}


def test_htcondor_requires_the_device_beside_what_the_user_requires():
    sent = submit_commands(gpus="a100:2", ntasks=1)
    assert (sent["request_gpus"], sent["require_gpus"]) == ("2", device_is("a100"))
    both = submit_commands("executable = a\nrequire_gpus = Capability > 7\nqueue", gpus="a100:2")
    assert both["require_gpus"] == f"(Capability > 7) && {device_is('a100')}"


def test_on_htcondor_a_default_type_goes_with_the_default_count():
    extra = {"defaults": {"gpus": "a100:1"}}
    assert submit_commands(extra=extra)["require_gpus"] == device_is("a100")
    assert "require_gpus" not in submit_commands(extra=extra, gpus=2)
    assert "require_gpus" not in submit_commands("executable = a\nrequest_gpus = 2\nqueue", extra=extra)
    for gpus, has_type in ((None, True), (2, False)):
        variables = NodeVariables(JobSpec(dag_file="a.dag", gpus=gpus), settings("htcondor", **extra))
        assert ("require_gpus" in variables.lines(Outline(["A"]), {})) == has_type


@pytest.mark.parametrize("name", ["ntasks", "ntasks_per_node"])
def test_htcondor_refuses_several_tasks(name):
    with pytest.raises(InvalidInput, match=f"{name}=2 cannot be asked of HTCondor"):
        htcondor.render(**{name: 2})


def test_type_and_tasks_make_other_work_and_another_job_but_their_spelling_does_not():
    def marks(**arguments):
        spec = JobSpec(command="true", **arguments)
        return work.key_of(work.parts_of(spec, "hpc", {})), spec.fingerprint()

    different = [{"gpus": gpus} for gpus in (2, "a100:2", "v100:2")] + [{"ntasks": 2}, {"ntasks_per_node": 2}]
    different += [{"options": {"slurm": {"qos": qos}}} for qos in ("a", "b")]
    assert [len(set(each)) for each in zip(*(marks(**each) for each in different), strict=True)] == [7, 7]
    assert marks(gpus="gpu:a100:2", ntasks="2") == marks(gpus="a100:2", ntasks=2)


def test_stored_request_gains_keys_only_where_they_are_used():
    assert JobSpec(command="true", gpus="2").to_json().keys() == {"command", "gpus", "held_timeout", "on_lost"}
    for stored in ({"gpus": 2, "nodes": 2}, {"gpus": 2, "gpu_type": "a100", "ntasks": 4, "ntasks_per_node": 2}):
        assert encode(decode(Resources, stored)) == stored
