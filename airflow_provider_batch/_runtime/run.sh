#!/bin/bash -p
# Runs one job of airflow-provider-batch, and leaves a record of how it ended.
# Usage: bash -p DIRECTORY/.batch/run.sh [INDEX]
# With an index, the job's directory is DIRECTORY/INDEX, and its own command.sh, if any, replaces the shared one.
#
# The variables and functions that a profile exports are for the job. With -p they change nothing here, and our own
# names start with _ so that we change none of them. The braces have bash read the file now, while it is still there.
{
compgen -e SHELLOPTS >/dev/null || compgen -e BASHOPTS >/dev/null
_has_options=$?
export -n SHELLOPTS BASHOPTS
_options=(${POSIXLY_CORRECT+"POSIXLY_CORRECT=$POSIXLY_CORRECT"}) _path=$PATH
set +o posix
if [[ $_has_options != 1 && -r /proc/$$/environ ]]; then # bash has replaced these two with its own
    while IFS= read -r -d '' _line; do
        case $_line in SHELLOPTS=* | BASHOPTS=*) _options+=("$_line") ;; esac
    done </proc/$$/environ
fi
PATH=/usr/bin:/bin:$PATH
: umask

_root=${BASH_SOURCE%/.batch/*}
[[ $_root == /* && $_root != *./* ]] || _root=$(cd "${BASH_SOURCE%/*}/.." && pwd) || exit 125
export BATCH_DIR=$_root${1:+/$1}
_own=$BATCH_DIR/.batch
export BATCH_RESULT=$_own/result BATCH_SPAWN=$_own/spawn
_started=${EPOCHSECONDS:-$(date +%s)} _node=${SLURMD_NODENAME:-$HOSTNAME} _more=
[ -n "$USER" ] || USER=$(id -un 2>/dev/null) || unset USER
[ -z "$USER" ] || export USER LOGNAME=${LOGNAME:-$USER}

# A node of a tree commits on its exit record, so a requeue after that must not run it again.
if [[ -e $_own/exit && -e $_root/.batch/once && $(cat "$_own/exit" 2>/dev/null) == *'"exit_code":0,"signal":null,"stopped":false'* ]]; then
    exit 0
fi

# A requeued job must not inherit what its earlier start wrote.
{ [ -d "$_own" ] || mkdir -p "$_own"; } && { [ ! -e "$_own/exit" ] || rm -f "$_own/exit"; } &&
    : >"$BATCH_RESULT" && : >"$BATCH_SPAWN" && echo "$_started" >"$_own/started" || exit 125
_command=$_own/command.sh
[ -e "$_command" ] || _command=$_root/.batch/command.sh
# A file that a purge has emptied would succeed. One that holds nothing of the user's asks for -p, as this one does.
read -r _line <"$_command" || [ -n "$_line" ] || { echo "$_command is gone or empty" >&2; exit 125; }
[[ $_line == '#!/bin/bash -p' && ! $_options ]] && _flag=-p || _flag=

# The inputs of an array or a tree are there once, and each job gets links to them. HTCondor would copy the links
# back as files, and write over the originals, so after a file transfer both are kept out of what returns.
_inputs=$_root/.batch/inputs _transferred=false
if [ -d "$_inputs" ]; then
    if [ "$_root" -ef "$_CONDOR_SCRATCH_DIR" ] || [ "$_root/.." -ef "$_CONDOR_SCRATCH_DIR" ]; then
        mv "$_inputs" "$_CONDOR_SCRATCH_DIR/.batch-inputs" || exit 125
        _inputs=$_CONDOR_SCRATCH_DIR/.batch-inputs _transferred=true
    fi
    cp -Rsf "$_inputs/." "$BATCH_DIR" || exit 125
fi
_unlink_inputs() {
    local each
    for each in "$_inputs$1"/*; do
        each=$1/${each##*/}
        if [ -L "$BATCH_DIR$each" ]; then rm -f "$BATCH_DIR$each"; elif [ -d "$_inputs$each" ]; then _unlink_inputs "$each"; fi
    done
}

: checkpoint

_trap_all() {
    local number
    case $1 in
    '' | :) trap "$1" {1..64} ;;
    *) for number in {1..64}; do trap "$1 $number" $number; done ;;
    esac 2>/dev/null
    trap - CHLD
}

# When a trap interrupts `wait`, bash can lose a second signal, or the job's status. So the keeper, a process that
# ignores signals, waits for the job, and we only read what it prints. As under a bare scheduler, the job leads a
# process group: its `kill 0` or `kill -- -$$` is not meant for us.
_keeper() {
    _trap_all :
    exec 5>&- 6>&- 9>&-
    set -m
    (cd "$BATCH_DIR" && PATH=$_path && exec ${_options:+/usr/bin/env} "${_options[@]}" "$BASH" $_flag "$_command") <&0 >&7 7>&- &
    set +m
    exec 2>/dev/null
    _trap_all ''
    echo $!
    wait $!
    printf '....\n%d\n' $?
    times
    LC_ALL=C jobs -l %1 # %+ can miss a job that ended at once
}

# `scancel --full` signals our process group. The relay is a member, and the job is not. We tell the relay each signal,
# and if it has had that too, it signals the job's whole group.
_relay() {
    _note() { _had[$1]=yes; }
    _trap_all _note
    trap '_is_ending=yes' CONT # Slurm ends a job with CONT and TERM to each of its processes
    read -r _job && while read -r _number; do
        if [[ ${_had[_number]} && ! ($_number == 15 && $_is_ending) ]]; then _target=-$_job; else _target=$_job; fi
        _had[_number]=
        kill -n "$_number" -- "$_target"
    done
}
_tell() { trap '' PIPE; echo "$2" 2>/dev/null >&"$1"; set -- $?; trap '_forward 13' PIPE; return "$1"; }

# A scheduler may kill only our process group, as Slurm does with proctrack/pgid. The guard is in none of ours, and ends
# the job's when we end. BATCH_GUARDED asks for it.
_guard() {
    _trap_all ''
    set -m
    read -r _job || return
    { read -r; kill -s KILL -- "-$_job"; } <&0 &
}

# Schedulers signal only this process, so pass signals on. A job that was told to stop may still exit 0.
_stopped=false _has_relay=false _is_ready=false _job= _early=
_forward() {
    case $1 in 1 | 2 | 15) _stopped=true ;; esac
    if $_is_ready; then _pass_on "$1"; else _early+=" $1"; fi 2>/dev/null
}
_signal_job() { { $_has_relay && _tell 9 "$1"; } || kill -n "$1" "$_job"; }
_pass_on() { _signal_job "$1"; }

# bash 5.2 drops a trap that is due while it parses $(...) or <(...), so none may come while the job runs. These
# processes start first, and are then told the job's id. In POSIX mode, an old bash could not parse them but for `eval`.
_listeners= _is_guarded=$SLURM_TASK_PID$BATCH_GUARDED
unset BATCH_GUARDED
[ -z "$SLURM_TASK_PID" ] || { eval 'exec 9> >(_relay >/dev/null 2>&1)' && _has_relay=true _listeners=9; }
[ -z "$_is_guarded" ] || { eval 'exec 6> >(exec 9>&-; _guard >/dev/null 2>&1)' && _listeners+=' 6'; }
: warning
exec 7>&1
_trap_all _forward
eval 'exec 8< <(_keeper)' && read -r _job <&8 || exit 125
for _number in $_listeners; do _tell "$_number" "$_job"; done
_is_ready=true
for _number in $_early; do _forward "$_number"; done
# Only a `read` with a time limit gives way to WINCH. It may lose a dot when time is up, and before bash 5.2 it takes ALRM.
if ((BASH_VERSINFO * 100 + BASH_VERSINFO[1] >= 502)); then while read -r -n 1 -t 1 <&8; [ $? -gt 128 ]; do :; done; fi
{ read -r && read -r _status && read -r && read -r _cpu; } <&8 || { echo "the process that waited for the job was killed" >&2; exit 125; }
read -r -d '' _table <&8
_trap_all ''

# `wait` gives 137 both for SIGKILL and for `exit 137`; only the job table tells them apart.
_exit_code=$_status _signal=null
if [[ $_status -gt 128 && $_status -le 192 && $_table != *" Exit $_status "* ]]; then
    _exit_code=null _signal=$((_status - 128))
fi

: after checkpoint
: products
if $_transferred; then shopt -s dotglob nullglob && _unlink_inputs; fi
_result_bytes=0 _spawn_bytes=0
[ ! -s "$BATCH_RESULT" ] || _result_bytes=$(exec wc -c <"$BATCH_RESULT")
[ ! -s "$BATCH_SPAWN" ] || _spawn_bytes=$(exec wc -c <"$BATCH_SPAWN")
printf '{"version":1,"exit_code":%s,"signal":%s,"stopped":%s,"started":%d,"ended":%d,"node":"%s","cpu":"%s","result_bytes":%d,"spawn_bytes":%d%s}\n' \
    "$_exit_code" "$_signal" "$_stopped" "$_started" "${EPOCHSECONDS:-$(date +%s)}" "${_node//[^[:alnum:]._-]/}" "$_cpu" \
    "$_result_bytes" "$_spawn_bytes" "$_more" >"$_own/exit.new" && mv -f "$_own/exit.new" "$_own/exit"

# Slurm kills what a job leaves running, and by the time of our exit that must be so here too.
[ -z "$_is_guarded" ] || kill -s KILL -- "-$_job" 2>/dev/null
if [ "$_signal" != null ]; then # die as the job did, so that the scheduler sees it too
    ulimit -c 0
    trap - "$_signal"
    kill -n "$_signal" $$
fi
exit "$_status"
}
