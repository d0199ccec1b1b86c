"""A job, an array and a tree, each with what it must come to."""

from dataclasses import dataclass, field, replace

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, JobTree
from airflow_provider_batch._model.status import Cause
from tests.fake.audit import Expected
from tests.fake.scripted_nodes import Script
from tests.fake.world import dag_of

_SPLIT_AND_MERGE = {
    "root": Script(children=["a", "b"], follow_on="merge"),
    "merge": Script(result=lambda results: "+".join(results)),
}


@dataclass(frozen=True)
class Case:
    operator: type
    arguments: dict
    work: list
    result: object
    scripts: dict = field(default_factory=dict)
    state: str = "success"

    def start(self, world, retries=1, **arguments):
        """Return what is expected, by run."""
        world.nodes.scripts = self.scripts | world.nodes.scripts
        run = world.start(
            dag_of(self.operator, retries=retries, **{"exit_codes": {3: "fail"}} | self.arguments | arguments)
        )
        return {run: Expected(self.work, self.result, self.state)}

    def failing(self):
        return replace(self, scripts={**self.scripts, "a": Script(exit_code=3, result="a")}, state="failed")


JOB = Case(BatchJobOperator, {"command": "a"}, ["a"], "a")
ARRAY = Case(BatchArrayOperator, {"command": "work", "items": ["a", "b"]}, ["a", "b"], ["a", "b"])
TREE = Case(JobTree, {"command": "root", "waves": 0}, ["root", "a", "b", "merge"], "a+b", _SPLIT_AND_MERGE)
KINDS = {"job": JOB, "array": ARRAY, "tree": TREE}


SAVES = Script(exit_code=85, saves=True)
OUT_OF_TIME = Script(exit_code=1, cause=Cause.WALLTIME, saves=True)


def in_pilots(case, **pilots):
    return replace(case, arguments={**case.arguments, "pilots": pilots})


def chained(case, *links):
    """Its work ``a`` takes these jobs, each of which saves, and then one more."""
    scripts = {**case.scripts, "a": [*links, Script(result="a")]}
    return replace(case, arguments={**case.arguments, "checkpoint": True}, scripts=scripts)
