"""What each job does and what is done to it. All of it follows from the seed."""

import itertools
from dataclasses import dataclass

KILLS = ("before_submit", "after_submit", "after_record", "after_release", "after_outcome", "between_links")
MARKS = {"mark_failed": "failed", "mark_success": "success"}
# Done to a job while it runs. Its first start never ends by itself, so a job that is left behind stays in sight.
CLEARS = ("clear", "full_disk", "purged", "damaged")  # the last three are followed by a clear
OF_PILOTS = ("pilot_killed", "pilot_frozen")  # a frozen one goes on to its end
ACTIONS = (*CLEARS, "outside_cancel", "requeue", *MARKS, *OF_PILOTS)
FINAL_TRY = ("execution_timeout", "kill_on_last_try")
JOB_FAULTS = (*KILLS, "lost_reply", "late_files", "clear_between_links", *ACTIONS, *FINAL_TRY)
SITE_FAULTS = (
    *(f"triggerer_{how}" for how in ("stopped", "killed", "frozen")),
    *(f"{daemon}_stopped" for daemon in ("slurmctld", "slurmdbd", "schedd", "sshd")),
    "slurmctld_frozen",
    "commands_missing",
    "commands_hanging",
)
STATE_BY_EXIT_CODE = {0: "success", 3: "failed", 99: "skipped"}
# The other jobs of each shape of task. The faults hit the main one.
OTHER_PARTS = {"job": (), "function": (), "array": ("first", "second"), "tree": ("root", "sibling", "follow-on")}
IN_PILOTS = {"piloted_array": "array", "piloted_tree": "tree"}
OTHER_PARTS |= {shape: OTHER_PARTS[plain] for shape, plain in IN_PILOTS.items()}
_SHARE_WITH_FAULT = 0.45
_SHARE_OF_CHAINS = 0.25


@dataclass(frozen=True)
class Job:
    number: int
    route: str = "slurm_here"
    seconds: int = 1
    exit_code: int = 0
    fault: str | None = None
    shape: str = "job"
    is_chain: bool = False

    @property
    def kind(self):
        return self.route.split("_")[0]

    @property
    def blocks(self):
        return self.fault in (*ACTIONS, *FINAL_TRY)

    @property
    def is_in_pilots(self):
        return self.shape in IN_PILOTS

    @property
    def submissions_allowed(self):
        if self.is_in_pilots and self.fault in ("requeue", "pilot_killed"):
            return 2
        return 2 if self.fault in (*CLEARS, "outside_cancel", "clear_between_links") else 1

    @property
    def runs_to_its_end(self):
        return self.fault not in (*MARKS, *FINAL_TRY)

    @property
    def right_state(self):
        return STATE_BY_EXIT_CODE[self.exit_code] if self.runs_to_its_end else MARKS.get(self.fault, "failed")


def shuffled_rounds(random, choices):
    """Without end, but each choice once before any comes again, so that even a short run has them all."""
    while choices:
        yield from random.sample(choices, len(choices))


def _shapes_for(fault):
    if fault in (*KILLS, *FINAL_TRY):
        return ["job"]
    if fault in ("late_files", "clear_between_links"):
        return [shape for shape in OTHER_PARTS if shape not in IN_PILOTS]
    return [*IN_PILOTS] if fault in OF_PILOTS else [*OTHER_PARTS]


def plan_jobs(random, count, routes, faults):
    with_fault = min(count, max(len(faults), round(count * _SHARE_WITH_FAULT)))
    drawn = list(itertools.islice(shuffled_rounds(random, faults), with_fault))
    drawn += [None] * (count - len(drawn))
    random.shuffle(drawn)
    shapes = {fault: shuffled_rounds(random, _shapes_for(fault)) for fault in (*faults, None)}

    def plan(number, fault):
        shape = next(shapes[fault])
        route = random.choice([each for each in routes if fault != "full_disk" or each.endswith("_ssh")])
        exit_code = random.choice([0, 0, 0, 0, 3, 0 if OTHER_PARTS[shape] else 99])
        is_chain = "between_links" in str(fault) or (random.random() < _SHARE_OF_CHAINS and shape not in IN_PILOTS)
        return Job(number, route, random.randint(1, 8), exit_code, fault, shape, is_chain)

    return [plan(number, fault) for number, fault in enumerate(drawn)]
