"""An account's profile, and files as users write them. Each job reports what it sees in files beside its own."""

PROFILE = r"""
echo "Welcome. Your quota is nearly used up."
read -r answer
umask 027
ulimit -S -n 777
export PROJ=/data/p name=mine root=/opt/root TWO_LINES=$'one\ntwo' ODD='it'\''s "a, b" $(x)' PATH=/opt/mine:$PATH
export SBATCH_TIMELIMIT=7 CDPATH=/usr BASH_ENV=/home/batch/.bash_env
cd() { builtin cd "$@" && ls; }
module() { export LOADED=$2; }
export -f cd module
set -o noclobber
alias rm='rm -i'
"""
BASH_ENV = "export TIMES_READ=x$TIMES_READ\n"
ARGUMENTS = ["two words", "", "it's $HOME", "*"]
COUNT, WAIT = "trap 'echo heard'", "until wait; do :; done"


def script(body, *options, interpreter="/bin/bash"):
    """Without an output of its own, it gets one that is named alike both ways."""
    options = options if any(each.startswith("-o") for each in options) else ("-o out", *options)
    return "\n".join([f"#!{interpreter}", *(f"#SBATCH {each}" for each in options if each != "-o"), body, ""])


def on_signal(signal, flag="--batch"):
    send = f"scancel {flag} --signal={signal} $SLURM_JOB_ID"
    return script(f"trap 'exit 0' {signal}; {send}; sleep 20 & wait; exit 9")


SCRIPTS = {
    "environment": script("env -0 > variables", "-J named"),
    "export_some": script('echo "$PROJ $inputs $own"', "--export=PROJ,inputs=a,own=b"),
    "export_all_and": script('echo "$PROJ $LANG $status"', "--export=ALL,status=a"),
    "export_none": script('echo "$PROJ $LANG"', "--export=NONE"),
    "export_bare_path": script("echo $PATH", "--export=PATH=/nowhere"),
    "functions": script("module load gcc; echo $LOADED $TIMES_READ; mkdir -p d/e; cd ./d"),
    "umask_and_limits": script("umask; ulimit -n; touch made; mkdir folder"),
    "cwd": script("pwd; echo $SLURM_SUBMIT_DIR"),
    "chdir": script("pwd; echo $SLURM_SUBMIT_DIR", "--chdir=data"),
    "arguments": script("printf '[%s]' \"$@\""),
    "no_stdin": script("cat; echo $?; readlink /proc/self/fd/0"),
    "stdin": script("cat", "--input=data/in"),
    "descriptors": script("ls /proc/self/fd"),
    "shell_options": script('echo "$- $SHELLOPTS"; trap -p; grep -E "SigIgn|SigBlk" /proc/self/status'),
    "exported_shell_options": script("false | true", "--export=ALL,SHELLOPTS=pipefail"),
    "sbatch_variables": script("squeue -h -j $SLURM_JOB_ID -o %l"),
    "own_path": script('basename "$0"'),
    "exit_3": script("echo out; echo err >&2; exit 3"),
    "exit_137": script("exit 137"),
    "killed": script("kill -9 $$"),
    "child_killed": script("exec 2>/dev/null; sh -c 'kill -9 $$'"),
    "leaves_a_child": script("sleep 100 &"),
    "kill_0": script("sleep 100 &\ntrap 'trap \"\" TERM; kill 0' EXIT\necho done"),
    "kill_group": script("sleep 100 & sleep 1; trap '' TERM; kill -- -$$; wait $! 2>/dev/null; echo $?"),
    **{f"signal_{signal}": on_signal(signal) for signal in ("USR1", "CONT", "28", "35")},
    "signal_to_children": script(
        "trap : USR1; (trap 'echo heard; exit' USR1; scancel --full -s USR1 $SLURM_JOB_ID & sleep 20 & wait 2>&-) &\n"
        + WAIT
    ),
    "term_to_children": script(
        "trap : TERM; (trap 'echo heard; exit' TERM; scancel --full -s TERM $SLURM_JOB_ID & sleep 5 & wait) &\n" + WAIT,
        "-e /dev/null",
    ),
    "signal_count": script(f"{COUNT} USR1; (trap '' USR1; scancel -f -s USR1 $SLURM_JOB_ID; sleep 2) & {WAIT}"),
    "cancel_count": script(f"{COUNT} TERM; (trap '' TERM; scancel $SLURM_JOB_ID; sleep 1) & {WAIT}", "-e /dev/null"),
    "default_name": script("echo $SLURM_JOB_NAME", "-o %x.out"),
    "own_folder": script(
        "p=$(scontrol show job $SLURM_JOB_ID | grep -oP 'Command=\\K\\S+'); cat $(dirname $p)/data/in"
    ),
    "comment": script("squeue -h -j $SLURM_JOB_ID -o %k", """--comment='{"grace":90}'"""),
    "new_comment": script("scontrol update jobid=$SLURM_JOB_ID comment=step3; sleep 4"),
    "sh": script("echo ${BASH_VERSION:-plain}", interpreter="/bin/sh"),
    "bash_e": script("false; echo went on", interpreter="/bin/bash -e"),
    "bash_login": script("shopt login_shell", interpreter="/bin/bash -l"),
    "python": script("import os; print(os.getpgrp() == os.getpid())", interpreter="/usr/bin/env python3"),
    "missing_interpreter": script("true", "-o /dev/null", interpreter="/opt/absent"),
    "default_output": script("echo out", "-o"),
    "patterns": script("echo out; echo err >&2", "-J fit", "-o logs/%x-%u-%j.out", "-e %x.err"),
    "array": script("echo $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID / 5))", "--array=1,5", "-o %A_%a.out"),
    "srun": script("srun sh -c 'echo $PROJ $LANG; umask'"),
}

JOB = '#!/bin/bash\neval "$(<data/command)"\n'


def submit_file(*lines, command="true", queue="queue"):
    """Its text, and the shell text that its job runs."""
    return "\n".join(["executable = job", "output = out", "error = err", *lines, queue, ""]), command


SHOW = "printf '[%s]' \"$@\""
SUBMIT_FILES = {
    "getenv": submit_file("getenv = true", command="env -0 > variables"),
    "getenv_some": submit_file("getenv = PRO*, root", 'environment = "A=1"', command="env -0 > variables"),
    "no_getenv": submit_file(command="env -0 > variables"),
    "env_macro": submit_file("arguments = $ENV(PROJ)/in $ENV(USER)", command=SHOW),
    "umask_and_limits": submit_file("log = events", command="umask; ulimit -n; touch made"),
    "stdin_and_cwd": submit_file("input = data/in", "arguments = \"'a b' '' ''''\"", command=f"pwd; cat; {SHOW}"),
    "exit_3": submit_file(command="echo out; echo err >&2; exit 3"),
    "killed": submit_file(command="kill -9 $$"),
    "kill_0": submit_file(command="sleep 100 & trap 'trap \"\" TERM; kill 0' EXIT"),
    "items": submit_file(
        "output = $(Cluster).$(Process).out", "arguments = $(x)", command=SHOW, queue="queue x in a, b"
    ),
    "transfer": submit_file("should_transfer_files = YES", "transfer_input_files = data", command="cat data/in > copy"),
    "release_policy": submit_file("periodic_release = NumJobStarts < 5", "periodic_remove = JobStatus == 5"),
    "default_output": ("executable = job\nqueue\n", "echo out"),
}
