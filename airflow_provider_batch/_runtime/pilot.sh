#!/bin/bash -p
# A pilot: the command of a job that runs items, several at a time, until none are left. `docs/journal.md` has its files.
# Our own names start with _, so that we change no variable that an item inherits.
{
set +eu
: settings
_root=${0%/*/*} _home=$BATCH_DIR _path=$PATH
PATH=/usr/bin:/bin:$PATH
[ "$_root" = "$_home" ] || ((_number += ${_home##*/}))
_chunks=${_chunks:-$_home/.batch/chunks} _inputs=$_root/.batch/inputs
[ -d "$_inputs" ] || _inputs=${_CONDOR_SCRATCH_DIR:-$_root}/.batch-inputs
_script=$_root/.batch/item.sh
read -r _flag <"$_script" || exit 125
[[ $_flag == '#!/bin/bash -p' && $- == *p* ]] && _flag=-p || _flag=
_node=${SLURMD_NODENAME:-$HOSTNAME} _node=${_node//[^[:alnum:]._-]/}
_LARGEST_INLINE=16384 _LARGEST_LOGGED=65536 _GRACE=5

# What an earlier start had taken is handed on when this job has ended, so a requeued pilot only ends.
[ ! -e "$_home/.batch/pilot" ] || exit 0
: >"$_home/.batch/pilot" && _local=$(mktemp -d) && mkfifo "$_local/never" && exec 4<>"$_local/never" || exit 125
_old=$_local/old && touch -t 202001010000 "$_old" || exit 125
_epoch=$(date +%s)
SECONDS=0 _end=$_walltime
[[ ! ($SLURM_TASK_PID && $SLURM_JOB_END_TIME) ]] || _end=$((SLURM_JOB_END_TIME - _epoch))

_pause() { read -r -t "$1" <&4; }
# The first line of a slot's file has its item's process group, and when that is due to end. Truncating would be slow.
_note() { echo "$*" 1<>"$_mine"; }

# It tells the slots how many chunks there are, ends items that are late, and kills all that outlive their slots.
_watchdog() {
    local offered=0 now busy_at=0 file group due is_over=false
    trap '' HUP INT TERM USR1 USR2
    while :; do
        read -r now <"$_chunks/offered" && [[ $now =~ ^[0-9]+$ ]] && ((now > offered)) && offered=$now busy_at=$SECONDS
        for file in "$_local"/slot.*; do
            read -r group due <"$file" && [[ $group =~ ^[0-9]+$ ]] || continue
            busy_at=$SECONDS
            if $is_over || ((due && SECONDS > due + _GRACE)); then
                ((!group)) || kill -s KILL -- "-$group"
            elif ((due && SECONDS > due)) && [ ! -e "$_local/late.$group.$due" ]; then
                : >"$_local/late.$group.$due" && kill -s TERM -- "-$group"
            fi
        done
        ! $is_over || break
        [[ -e $_home/.batch/dismissed || -e $_local/broken ]] ||
            ((SECONDS - busy_at > _idle || SECONDS + _GRACE > _end || _is_share)) && now=last || now=more
        echo "$offered $now" 1<>"$_local/offered"
        read -r -t 0.2
        [ $? != 1 ] || is_over=true
    done
    rm -rf "$_local"
}

_take_own_share() {
    local name each
    for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL _CONDOR_AssignedGPUs; do
        IFS=', ' read -r -a each <<<"${!name}"
        ((_gpus && ${#each[@]} >= _gpus * _slots)) || continue
        each=${each[*]:_slot*_gpus:_gpus}
        export "$name=${each// /,}"
    done
    # The schedulers set these to the CPUs of the whole job.
    for name in SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE ${!OMP_@} ${!MKL_@} ${!OPENBLAS_@} ${!NUMEXPR_@} ${!JULIA_@} ${!TF_@} \
        ${!ROOT_MAX_@} ${!PYTHON_CPU_@} ${!GOMAXPROCS@} ${!CUBACORES@}; do
        [ "${!name}" != $((_cpus * _slots)) ] || export "$name=$_cpus"
    done
}

# A directory is used again and again, until an item leaves something in it.
_new_directory() {
    export BATCH_DIR=$_home/$_slot.$((_kept++))
    _own=$BATCH_DIR/.batch _names=
    export BATCH_RESULT=$_own/result BATCH_SPAWN=$_own/spawn
    mkdir -p "$_own" && cd "$BATCH_DIR" && : >stdout >stderr >"$BATCH_RESULT" >"$BATCH_SPAWN" >"$_own/node.sh" || exit 125
    [ ! -d "$_inputs" ] || cp -Rsf "$_inputs/." . || exit 125
}

# Only the job table tells a signal from `exit 137`.
_read_status() {
    _how=exit
    if ((_status > 128)); then
        LC_ALL=C jobs -l %% >"$_local/table.$_slot"
        [[ $(<"$_local/table.$_slot") == *" Exit $_status "* ]] || _how=signal _status=$((_status - 128))
    fi
}
_run_cold() {
    set -m
    PATH=$_path "$BASH" $_flag "$_script" >>stdout 2>>stderr 3>&- 4>&- 5>&- 6>&- 97>"$_leash" &
    set +m
    echo "$! $((_due = _limit ? SECONDS + _limit : 0))" 1<>"$_mine"
    wait $!
    _status=$? _how=exit
    ((!_status)) || _read_status
    kill -9 -$!
    disown $! # or bash keeps every job in its table, and slows down
    read -t 0 -u 6 || _end_strays
    ((!_due)) || [ ! -e "$_local/late.$!.$_due" ] || _how=late
}
# All that an item starts inherits the writing end of this pipe, so the pipe tells if some of it has left the group.
_new_leash() { rm -f "$_leash" && mkfifo "$_leash" && exec 7<>"$_leash" 6<"$_leash" 7>&- || exit 125; }
_end_strays() {
    local round each
    for round in {1..10}; do
        _pause 0.00$((round - 1))5
        ! read -t 0 -u 6 || return 0
        for each in /proc/[0-9]*/fd/97; do [[ $each -ef $_leash ]] && each=${each#/proc/} && kill -9 "${each%%/*}"; done
    done
    : >"$_own/strays" # which keeps other items out of this directory
    _new_leash
}

# A function's items fork from one Python. If that does not start, each is run by itself, and so shows why.
_run_warm() {
    local line
    if [ -z "$_server" ]; then
        printf '%s\n' "$1" 'export BATCH_SERVE=1' return >"$_own/node.sh"
        set -m
        coproc _pipes { PATH=$_path exec "$BASH" $_flag "$_script" 2>>"$_log" 3>&- 4>&- 5>&- 6>&-; }
        set +m
        _note $! $((_limit ? SECONDS + _limit : 0))
        _server=failed _replies=${_pipes[0]} _requests=${_pipes[1]}
        while read -r line <&"$_replies"; do [[ $line == *batch-serving ]] && _server=ready && break; echo "$line" >>"$_log"; done
        printf '%s\nreturn\n' "$1" >"$_own/node.sh"
    fi
    [ "$_server" = ready ] || return
    _note 0 0
    printf '%s\0' "$BATCH_DIR" "$_limit" "$2" >&"$_requests" || exit 125
    read -r _how _status <&"$_replies" || exit 125
}

# Sets _text to a small file's text, in a form that fits a line.
_inline() {
    _text=
    [ -s "$1" ] || return 0
    ! IFS= read -r -d '' -n $_LARGEST_INLINE _text <"$1" && [[ $_text != *[$'\x1e\x1f']* ]] && _text=${_text//$'\n'/$'\x1e'}
}
_move_to_log() {
    [ -s "$1" ] || return 0
    ! IFS= read -r -d '' -n $_LARGEST_LOGGED _text <"$1" && printf '==> %s, %s <==\n%s\n' "$2" "$1" "${_text%$'\n'}" >>"$_log" && : >"$1"
}

_leave_exit_record() {
    local code=$_status signal=null
    [ "$_how" = exit ] || code=null signal=$_status
    : products
    printf '{"version":1,"exit_code":%s,"signal":%s,"stopped":false,"started":%d,"ended":%d,"node":"%s","cpu":"","result_bytes":%d,"spawn_bytes":%d}\n' \
        "$code" "$signal" $((_epoch + SECONDS - _now / 1000000)) $((_epoch + SECONDS)) "$_node" "$(wc -c <"$BATCH_RESULT")" "$(wc -c <"$BATCH_SPAWN")" >"$_own/exit"
}

# Asked once a second, and when the walltime changes.
_may_go_on() {
    ((!_is_giving_back)) || return
    _looked_at=$SECONDS _limit=$1
    # A new pilot starts its first items in any case, or one with a short walltime would never do anything.
    (((_longest == 0 && SECONDS <= _end / 10 + _GRACE) || SECONDS + (_limit ? _limit : _longest / 1000000) + _GRACE <= _end)) ||
        _is_giving_back=1 _is_spent=true
    # The items of this chunk take long, and other slots have nothing left to take.
    if ((SECONDS > _chunk_began + _GRACE && _left > 1 && !_is_share)); then
        _chunk_began=$SECONDS
        read -r _offered _ <"$_local/offered"
        [ ! -e "$_chunks/$((_offered - 1)).taken" ] || _is_giving_back=1
    fi
    ((!_is_giving_back)) || { _looked_at=-1 && return 1; }
}

_write_files() {
    local names=.
    [ -n "$_own" ] || _new_directory
    # In two steps, since ext4 writes a file to disk at once if it was truncated and filled in one.
    while (($#)); do : >"$1" && printf %s "$2" >>"$1" && names+=$1 && shift 2 || exit 125; done
    [ "$names" = "$_names" ] || { _names=$names && set -- ** && _listed=$*; }
}

# Whether the directory has the files that it was given, and none of them was put in the place of another.
_is_as_given() {
    local each
    [[ . -nt $_old || . -ot $_old || .batch -nt $_old ]] || return 0
    set -- **
    [ "$*" = "$_listed" ] || return
    for each; do
        if [ -f "$_inputs/$each" ]; then [[ -L $each && $each -ef $_inputs/$each ]]; else [ ! -L "$each" ]; fi || return
    done
    # From now on its time shows whether a file was added, which is quicker than a listing. That of inputs would not.
    [ -d "$_inputs" ] || touch -r "$_old" . .batch
}

# Sets _tail to the rest of the item's line.
_gather() {
    local label=$1 result= spawn=
    # If the whole job is being ended, this is no outcome of the item's, and our own signal is on its way.
    case $_how$_status in signal9 | signal15 | exit137 | exit143) _pause 1 ;; esac
    if _inline "$BATCH_RESULT" && result=$_text && _inline "$BATCH_SPAWN"; then spawn=$_text; else result=$'\x1f'; fi
    if [[ $_how$_status == exit0 && $result != $'\x1f' && $_keeps_all == false ]] && _is_as_given &&
        _move_to_log stdout "$label" && _move_to_log stderr "$label"; then
        [ -z "$result" ] || : >"$BATCH_RESULT"
        [ -z "$spawn" ] || : >"$BATCH_SPAWN"
        _tail=-
    else
        _leave_exit_record
        _tail=${BATCH_DIR##*/} _own=
    fi
    _tail+=$'\x1f'$result$'\x1f'$spawn
}

# A chunk calls this for each item: its node, its label, its walltime in seconds, its node.sh, for a function its variables
# as JSON, and then the names and texts of more files. bash copies a function for each call, so all that is rare is elsewhere.
_item() {
    ((SECONDS == _looked_at && $3 == _limit)) || _may_go_on "$3" || return
    [[ $_own && $# == 5 ]] || _write_files "${@:6}"
    echo "$4"$'\nreturn' 1<>"$_own/node.sh" || exit 125
    _began=${EPOCHREALTIME:-$SECONDS.000000}
    [[ $5 ]] && _run_warm "$4" "$5" || _run_cold
    _now=${EPOCHREALTIME:-$SECONDS.000000} _tail=$'-\x1f\x1f'
    ((_now = 10#${_now/[.,]/} - 10#${_began/[.,]/} + 1, _now > _longest && (_longest = _now), _left--))
    [[ $_how$_status$_keeps_all != exit0false || . -nt $_old || . -ot $_old || .batch -nt $_old || -s stdout || -s stderr ||
        -s .batch/result || -s .batch/spawn ]] && _gather "$2"
    echo "$1 $_how $_status $_now $_tail" >>"$_taken" || exit 125
}

_work() {
    local next=$_first more
    _slot=$1 _kept=0 _longest=0 _limit=0 _own= _server= _is_spent=false _log=$_home/output.$1
    shopt -s dotglob globstar
    set +o pipefail
    trap : PIPE
    _take_own_share
    _leash=$_local/leash.$1 && _new_leash
    until $_is_spent; do
        { read -r _offered more <"$_local/offered"; } || _offered=0 more=more
        if ((next >= _offered)); then
            [ "$more" != last ] || break
            _pause 0.1
            continue
        fi
        _taken=$_chunks/$((next++)).taken
        [ ! -e "$_taken" ] || continue
        # With noclobber the file is made with O_EXCL, which every shared file system decides in one place.
        set -C
        echo "$_number $_node" >"$_taken" || { [ -e "$_taken" ] && set +C && continue; exit 125; }
        set +C
        _is_giving_back=0 _looked_at=-1 _chunk_began=$SECONDS _left=
        . "${_taken%.taken}"
        _note idle
        echo . >>"$_taken" || exit 125
        [ -n "$_left" ] || { echo "${_taken%.taken} is gone or damaged" >&5; exit 125; }
    done
    [ -z "$_own" ] || rm -rf "$BATCH_DIR"
}

# The chunk of a slot that has died is handed on when the pilot has ended, so the other slots wait for no more work.
_work_or_end() {
    local group
    _mine=$_local/slot.$1
    (_work "$1") && return
    read -r group _ <"$_mine" && [[ $group =~ ^[1-9][0-9]*$ ]] && kill -9 -"$group"
    _note idle && : >"$_local/broken"
    return 125
}

# It is in no group of ours, so that it outlives a kill of that. Its parent stays, since bash remembers that one's process id,
# and would lose the exit code of an item that got the same.
eval 'exec 3> >(exec >/dev/null 2>&1; set -m; _watchdog <&0 & wait)'
# A pipeline, since with & the slots, and so their items, would ignore INT and QUIT.
_pipeline=
for ((_each = 0; _each < _slots; _each++)); do _pipeline+="_work_or_end $_each </dev/null 5>&2 2>/dev/null | "; done
(set -o pipefail; eval "$_pipeline :") && exit
echo "A slot of this pilot was killed, or could not use $_home or $_chunks. Is the disk full?" >&2
exit 125
}
