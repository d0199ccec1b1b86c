#!/bin/bash
# Runs one job of airflow-provider-batch, and leaves a record of how it ended.
# Usage: bash DIRECTORY/.batch/run.sh [INDEX]
# With an index, the job's directory is DIRECTORY/INDEX, and its own command.sh, if any, replaces the shared one.

root=$(cd "${0%/*}/.." && pwd) || exit 125
export BATCH_DIR=$root${1:+/$1}
own=$BATCH_DIR/.batch
export BATCH_RESULT=$own/result BATCH_SPAWN=$own/spawn
started=${EPOCHSECONDS:-$(date +%s)}

# A node of a tree commits on its exit record, so a requeue after that must not run it again.
if [ -e "$root/.batch/once" ] && [[ $(cat "$own/exit" 2>/dev/null) == *'"exit_code":0,"signal":null,"stopped":false'* ]]; then
    exit 0
fi

# A requeued job must not inherit what its earlier start wrote.
{ [ -d "$own" ] || mkdir -p "$own"; } && { [ ! -e "$own/exit" ] || rm "$own/exit"; } &&
    : >"$BATCH_RESULT" && : >"$BATCH_SPAWN" && echo "$started" >"$own/started" || exit 125
command=$own/command.sh
[ -e "$command" ] || command=$root/.batch/command.sh

# The inputs of an array or a tree are there once, and each job gets links to them. HTCondor would copy the links
# back as files, and write over the originals, so after a file transfer both are kept out of what returns.
inputs=$root/.batch/inputs transferred=false
if [ -d "$inputs" ]; then
    if [ "$root" -ef "$_CONDOR_SCRATCH_DIR" ] || [ "$root/.." -ef "$_CONDOR_SCRATCH_DIR" ]; then
        mv "$inputs" "$_CONDOR_SCRATCH_DIR/.batch-inputs" || exit 125
        inputs=$_CONDOR_SCRATCH_DIR/.batch-inputs transferred=true
    fi
    cp -Rsf "$inputs/." "$BATCH_DIR" || exit 125
fi
unlink_inputs() (
    shopt -s globstar dotglob && cd "$inputs" || exit
    for path in **; do [ ! -L "$BATCH_DIR/$path" ] || rm -f "$BATCH_DIR/$path"; done
)

# Schedulers signal only this process, so pass signals on. A job that was told to stop may still exit 0.
stopped=false
forward() {
    case $1 in TERM | INT | HUP) stopped=true ;; esac
    interrupted=true
    # $! names the job from the moment it is forked, where a variable would be set one command later.
    if [ -n "$!" ]; then kill -s "$1" "$!" 2>/dev/null; elif $stopped; then exit 143; fi
}
for name in TERM INT HUP QUIT USR1 USR2 ALRM URG XCPU; do trap "forward $name" $name; done

await() {
    interrupted=false
    wait "$!" 2>/dev/null
    status=$?
    if $interrupted; then await; fi
}

# `wait` gives 137 both for SIGKILL and for `exit 137`; only the job table tells them apart. Bash clears that table
# in loops and between top-level commands, hence the recursion above and the braces here.
{
    (
        trap - INT QUIT # bash makes background commands ignore these
        cd "$BATCH_DIR" && exec "$BASH" "$command"
    ) <&0 &
    await
    exit_code=$status signal=null
    if [ "$status" -gt 128 ] && [ "$status" -le 192 ]; then
        LC_ALL=C jobs -l %1 >"$own/exit.new" 2>/dev/null # %+ can miss a job that ended at once
        [[ $(<"$own/exit.new") == *" Exit $status "* ]] || exit_code=null signal=$((status - 128))
    fi
}

if $transferred; then unlink_inputs; fi
size() { if [ -s "$1" ]; then wc -c <"$1"; else echo 0; fi; }
times >"$own/exit.new"
{ read -r && read -r cpu; } <"$own/exit.new"
printf '{"version":1,"exit_code":%s,"signal":%s,"stopped":%s,"started":%d,"ended":%d,"node":"%s","cpu":"%s","result_bytes":%d,"spawn_bytes":%d}\n' \
    "$exit_code" "$signal" "$stopped" "$started" "${EPOCHSECONDS:-$(date +%s)}" "${HOSTNAME//[^[:alnum:]._-]/}" "$cpu" \
    "$(size "$BATCH_RESULT")" "$(size "$BATCH_SPAWN")" >"$own/exit.new" && mv -f "$own/exit.new" "$own/exit"

if [ "$signal" != null ]; then # die as the job did, so that the scheduler sees it too
    ulimit -c 0
    trap - "$signal"
    kill -n "$signal" $$
fi
exit "$status"
