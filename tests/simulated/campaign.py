"""Jobs, arrays, trees, chains and pilots under random faults, on the virtual clock. All follows from the seed."""

import hashlib
import shutil
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from random import Random

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, JobTree
from airflow_provider_batch._model.errors import MissingCommand, Outage, QueueFull, SubmitRefused, Unreachable
from airflow_provider_batch._model.key import run_prefix
from airflow_provider_batch._model.status import Cause, State
from tests.fake.audit import Expected, broken_promises
from tests.fake.disk import DAMAGES
from tests.fake.scripted_nodes import Script
from tests.fake.world import HOUR, World, dag_of
from tests.simulated.cases import OUT_OF_TIME, SAVES

JOBS_PER_ROUND = 500
_STORMY_SECONDS = 1500
_RETRIES = 12  # more than the faults can use up, so that each run has one right end
_SCHEDULER_CALLS = ["submit_held", "release", "cancel", "query", "history", "find"]


class Round:
    """One world. ``faults`` counts those that were inflicted."""

    def __init__(self, world, random):
        self._world, self._random = world, random
        self.expected, self.faults, self.jobs = {}, Counter(), 0
        self._damaged, self._marked = {}, set()

    def play(self, jobs):
        world, random = self._world, self._random
        world.cluster.max_array_size = random.choice([20, 1000])
        world.cluster.shown_for = random.choice([0, 60, 300])
        world.cluster.keeps_history = random.random() < 0.8
        world.nodes.on_lost_reports = self._note_lost_reports
        while self.jobs < jobs:
            add = random.choices([self._add_job, self._add_array, self._add_tree], [6, 2, 2])[0]
            add(f"r{self.jobs}", jobs - self.jobs)
        faults = [getattr(self, name) for name in dir(self) if name.startswith("inflict_")]
        for fault in [*faults, *random.choices(faults, k=2 * len(faults))]:
            world.clock.after(random.uniform(0, _STORMY_SECONDS), lambda fault=fault: self._inflict(fault))
        world.clock.run(_STORMY_SECONDS + 300)
        self._clear_what_was_damaged()
        return broken_promises(world, self.expected, patience=6 * HOUR)

    def _inflict(self, fault):
        if fault() is not False:
            self.faults[fault.__name__.removeprefix("inflict_")] += 1

    def _clear_what_was_damaged(self):
        """As the message of such a failure tells the person on call."""
        self._world.clock.run(6 * HOUR, lambda: all(run.has_ended for run in self._damaged))
        for run in self._damaged:
            if run not in self._marked and run.last.state == "failed":
                run.last.clear()

    def _script(self, work, way, **final):
        """Some first starts fail in a way that a retry mends."""
        random = self._random
        timing = {"seconds": random.choice([2, 20, 200]) * random.uniform(0.5, 2), "lag": random.choice([0, 0, 9])}
        mishaps = [{"exit_code": 1}, {"cause": Cause.NODE_FAILURE, "exit_code": 1}]
        # Without history, the word that overrules exit code 0 can be gone before a query: a limit of promise 3.
        killed = {"cause": Cause.OUT_OF_MEMORY, "exit_code": 0 if self._world.cluster.keeps_history else 137}
        mishaps += [killed] * ("-n" not in work)  # for a tree's node that is the end
        first = iter([Script(**timing, **random.choice(mishaps))] * (random.random() < 0.05))
        last, cuts = Script(**timing, **{"result": work} | final), random.choice([0, 1, 2]) * ("checkpoint" in way)
        links = [replace(random.choice([SAVES, OUT_OF_TIME]), **timing) for _ in range(cuts)]
        self._world.nodes.scripts[work] = lambda: next(first, [*links, last])
        self.jobs += 1
        return work

    def _way(self, *, has_items=True):
        """The arguments that make its jobs chains, or put them in pilots. Some of those run out of time."""
        random = self._random
        pilots = {"jobs": random.randint(1, 3), "slots": random.choice([2, 8]), "walltime": random.choice(["8m", "1h"])}
        return random.choices([{}, {"checkpoint": True}, {"pilots": pilots}], [3, 1, 3 * has_items])[0]

    def _start(self, operator, work, result, state="success", **arguments):
        arguments |= {"retries": _RETRIES, "retry_delay": timedelta(seconds=30), "exit_codes": {3: "fail"}}
        dag = dag_of(operator, deferrable=self._random.random() < 0.9, **arguments)

        def start():
            self.expected[self._world.start(dag)] = Expected(work, result, state)

        self._world.clock.after(self._random.uniform(0, _STORMY_SECONDS - 200), start)

    def _add_job(self, name, _):
        exit_code = self._random.choice([0] * 9 + [3])
        work = self._script(name, way := self._way(has_items=False), exit_code=exit_code)
        self._start(BatchJobOperator, [work], work, "failed" if exit_code else "success", command=work, **way)

    def _add_array(self, name, most):
        size, is_doomed = min(most, self._random.choice([2, 10, 40, 150])), self._random.random() < 0.1
        way = self._way()
        items = [
            self._script(f"{name}-i{index}", way, exit_code=3 * (is_doomed and not index)) for index in range(size)
        ]
        limits = {"item_retries": self._random.choice([0, 2]), "max_running": self._random.choice([None, 15])}
        state = "failed" if is_doomed else "success"
        self._start(BatchArrayOperator, items, items, state, command="work", items=items, **limits, **way)

    def _add_tree(self, name, most):
        work, way = [], self._way()

        def subtree(name, depth):
            """Return its result."""
            if not depth or len(work) > most - 8:
                work.append(self._script(name, way))
                return name
            children = [f"{name}-{number}" for number in range(self._random.randint(1, 4))]
            work.append(self._script(name, way, children=children, follow_on=f"{name}-then"))
            work.append(self._script(f"{name}-then", way, result="+".join))
            return "+".join([subtree(child, depth - 1) for child in children])

        result = subtree(root := f"{name}-n", self._random.randint(1, 2))
        limits = {"waves": self._random.choice([0, 0, 1]), "max_cpus": self._random.choice([None, 4])}
        limits["waves"] *= "pilots" not in way
        self._start(JobTree, work, result, command=root, node_retries=_RETRIES, **limits, **way)

    def _for_a_while(self, thing, name, value, longest=120):
        usual = {"is_full": False, "hangs": set()}.get(name, 0)
        setattr(thing, name, value)
        self._world.clock.after(self._random.uniform(10, longest), lambda: setattr(thing, name, usual))

    def _running_job(self):
        running = [job for job in self._world.cluster.unfinished.values() if job.state is State.RUNNING]
        return self._random.choice(running) if running else None

    def _run_of(self, job):
        return next(
            run for run in self.expected if job.group.submission.key.startswith(run_prefix(None, "dag", run.run_id))
        )

    def _run_at_work(self):
        """One whose last task is being watched. A mark at any other time is a stated limit of the promises."""
        world = self._world
        watched = [run for run in self.expected if run.last.state == "deferred" and world.triggerer.runs(run.last.ti)]
        return self._random.choice(watched) if watched else None

    def inflict_crash(self):
        self._world.calls.crash(
            len(self._world.calls.made) + self._random.randint(0, 9), after=self._random.random() < 0.5
        )

    def inflict_dead_triggerer(self):
        self._world.triggerer.kill()

    def inflict_outage(self):
        name, times = self._random.choice([*_SCHEDULER_CALLS, "read", "write", "shell"]), self._random.randint(1, 8)
        self._world.calls.fail(name, Unreachable("no route"), times)

    def inflict_lost_replies(self):
        name = self._random.choice(["submit_held", "submit_held", "release", "cancel", "write", "shell"])
        self._world.calls.fail(name, Outage("the reply was lost"), self._random.randint(1, 3), after=True)

    def inflict_missing_command(self):
        self._world.calls.fail(self._random.choice(_SCHEDULER_CALLS), MissingCommand("not found"), 4)

    def inflict_hanging_command(self):
        self._for_a_while(self._world.cluster, "hangs", {self._random.choice(_SCHEDULER_CALLS)})

    def inflict_slow_submit(self):
        self._for_a_while(self._world.cluster, "submit_seconds", 40)

    def inflict_refused_submits(self):
        refusal = self._random.choice([QueueFull("too many jobs"), SubmitRefused("try again", permanent=False)])
        self._world.calls.fail("submit_held", refusal, self._random.randint(1, 7))

    def inflict_refused_releases(self):
        self._world.cluster.refusals["release"] += self._random.randint(1, 6)

    def inflict_late_files(self):
        self._for_a_while(self._world.disk, "lag", self._random.uniform(1, 60))

    def inflict_full_disk(self):
        self._for_a_while(self._world.disk, "is_full", True, longest=60)
        for run, wanted in self.expected.items():
            wanted.may_repeat |= not run.has_ended

    def inflict_damaged_file(self):
        if not (job := self._running_job()):
            return False
        place = self._world.directory / job.group.submission.directory
        tree = place.parents[1]
        ours = [*place.glob(".batch/*.json"), *tree.glob("tree.json"), *tree.glob("journal/[0-9]*")]
        if not ours:
            return False
        self._random.choice([*DAMAGES.values()])(self._random.choice(sorted(ours)))
        return self._note_damage(job)

    def inflict_purge(self):
        if not (job := self._running_job()):
            return False
        place = self._world.directory / job.group.submission.directory
        is_of_a_tree = place.parents[2].name == "trees"
        shutil.rmtree(place.parents[1] if is_of_a_tree and self._random.random() < 0.5 else place, ignore_errors=True)
        return self._note_damage(job)

    def _note_damage(self, job):
        self._damaged[run := self._run_of(job)] = None
        self.expected[run].may_repeat = True

    def inflict_outside_cancel(self):
        if not (job := self._running_job()):
            return False
        self.expected[self._run_of(job)].may_repeat = True  # it may have done its work by then
        return self._world.cluster.cancel(job)

    def inflict_hold(self):
        if not (job := self._running_job()) or self._world.nodes.has_finished(job):
            return False
        self._world.cluster.hold(job)
        return self._world.clock.after(100, lambda: self._world.cluster.release(job))

    def _running_pilot(self):
        """One in the middle of a chunk."""
        busy = [job for job, pilot in self._world.nodes.pilots.items() if pilot.running]
        return self._random.choice(busy) if busy else None

    def _end_pilot(self, end, *arguments):
        return end(job, *arguments) if (job := self._running_pilot()) else False

    def inflict_killed_pilot(self):
        return self._end_pilot(self._world.cluster.fail, self._random.choice([Cause.SIGNAL, Cause.WALLTIME]))

    def inflict_preempted_pilot(self):
        return self._end_pilot(self._world.cluster.fail, Cause.PREEMPTED)

    def inflict_requeued_pilot(self):
        return self._end_pilot(self._world.cluster.requeue)

    def inflict_frozen_pilot(self):
        if not (job := self._running_pilot()):
            return False
        return self._for_a_while(self._world.nodes.pilots[job], "is_frozen", True, longest=900)

    def inflict_damaged_chunk(self):
        """A chunk that loses nothing but the file that says it is taken is a stated limit."""
        if not (job := self._running_pilot()):
            return False
        place = Path(job.group.submission.directory).parents[1] / "chunks"
        if (found := sorted(place.glob("*"))) and self._random.random() < 0.6:
            file = self._random.choice(found)
            ways = [DAMAGES[each] for each in DAMAGES if (each, file.suffix) != ("missing", ".taken")]
            self._random.choice(ways)(file)
        else:
            shutil.rmtree(place, ignore_errors=True)
        self.expected[self._run_of(job)].may_repeat = True
        return True

    def _note_lost_reports(self, job):
        """What a pilot that is cut short has reported counts only if it has shown up: a stated limit."""
        self.expected[self._run_of(job)].may_repeat = True

    def inflict_clear(self):
        if not (run := self._run_at_work()):
            return False
        self.expected[run].may_repeat = True
        return run.last.clear()

    def inflict_mark(self):
        if not (run := self._run_at_work()):
            return False
        self.expected[run].state = "failed"
        self._marked.add(run)
        return run.last.mark("failed")


def play_round(directory, seed, jobs=JOBS_PER_ROUND):
    """Return the number of jobs, the faults, the breaches, and a digest of every call that was made."""
    with World(directory, seed) as world:
        played = Round(world, Random(seed))
        breaches = played.play(jobs)
        course = hashlib.sha256(repr(world.calls.made).encode()).hexdigest()[:12]
    shutil.rmtree(directory)
    return played.jobs, played.faults, breaches, course
