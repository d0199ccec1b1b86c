"""Tasks, typed GPUs and options by connection type, through the command line, the hook and a tree."""

from pathlib import Path

from airflow_provider_batch._tree.nodes import Stage
from tests.testbed.trees import Tree, tree


def test_job_is_resubmitted_with_other_tasks_within_the_limit(backend, batch):
    status = backend.run("srun echo rank; false", ntasks=2, cpus=2)
    limited = backend.connect(limits={"ntasks": 3})
    [row] = batch.rows("resubmit", status.job_id, "--ntasks", 9, "--gpus", "a100:1", conn_id=limited)
    assert "ntasks of 9 is above the connection's limit" in row["detail"]
    [again] = backend.hook.wait([row["job_id_now"]], timeout=120)
    assert (Path(again.stdout).read_text(), again.requested.cpus) == ("rank\n" * 3, 2)
    assert "nor a type and a number" in batch("resubmit", again.job_id, "--gpus", "a100").err


def test_failed_elements_of_an_array_that_was_given_by_type_run_again(backend, tmp_path):
    (script := tmp_path / "a.sbatch").write_text("#!/bin/bash\n[ $SLURM_ARRAY_TASK_ID != 1 ]\n")
    handle = backend.submit(script=str(script), options={"slurm": {"array": "0-2"}, "htcondor": {"rank": 1}})
    backend.hook.wait([handle], timeout=120)
    [result] = backend.hook.resubmit([handle])
    assert [each.partition("_")[2] for each in result.handle["members"]] == ["1"]
    backend.hook.wait([result.handle], timeout=120)


def test_node_has_its_own_tasks_and_one_whose_tasks_do_not_fit_fails_alone(backend, tmp_path):
    child = '{"child": {"command": "srun echo rank >> %s", "resources": {"ntasks": %d}}}'
    lines = [child % (tmp_path / "ranks", tasks) for tasks in (2, 3)]
    root = "".join(f"echo '{line}' >> \"$BATCH_SPAWN\"\n" for line in lines)
    state = Tree(backend.conn_id, tree(root, spec={"nodes": 1, "ntasks_per_node": 2})).drive().state
    assert [node.stage for node in state.nodes[1:]] == [Stage.COMMITTED, Stage.FAILED]
    assert (tmp_path / "ranks").read_text() == "rank\n" * 2
