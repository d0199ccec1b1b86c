#!/bin/bash -p
# A pilot: the command of a job that runs items, several at a time, until none are left. `docs/pilots.md` has its files.
# Our own names start with _, so that we change no variable that an item inherits.
{
set +eu
: settings
_root=${0%/*/*} _home=$BATCH_DIR _path=$PATH
PATH=/usr/bin:/bin:$PATH
[ "$_root" = "$_home" ] || ((_number += ${_home##*/}))
_chunks=${_chunks:-$_home/.batch/chunks} _inputs=$_root/.batch/inputs
[ -d "$_inputs" ] || _inputs=${_CONDOR_SCRATCH_DIR:-$_root}/.batch-inputs
read -r _flag <"$_root/.batch/item.sh" || exit 125
[[ $_flag == '#!/bin/bash -p' && $- == *p* ]] && _flag=-p || _flag=
_node=${SLURMD_NODENAME:-$HOSTNAME} _node=${_node//[^[:alnum:]._-]/}
_LARGEST_INLINE=16384 _LARGEST_LOGGED=65536 _GRACE=5

# What an earlier start had taken is handed on when this job has ended, so a requeued pilot only ends.
[ ! -e "$_home/.batch/pilot" ] || exit 0
: >"$_home/.batch/pilot" && _local=$(mktemp -d) && mkfifo "$_local/never" && exec 4<>"$_local/never" || exit 125
printf -v _epoch '%(%s)T' -1
SECONDS=0 _end=$_walltime
[[ ! ($SLURM_TASK_PID && $SLURM_JOB_END_TIME) ]] || _end=$((SLURM_JOB_END_TIME - _epoch))

_pause() { read -r -t "$1" <&4; }
# A slot's line: its item's process group, and when that is due to end. Files are not truncated, since that is slow.
_note() { printf '%-24s\n' "$*" 1<>"$_local/slot.$_slot"; }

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
            elif ((due && SECONDS > due)) && [ ! -e "$_local/late.$group" ]; then
                : >"$_local/late.$group" && kill -s TERM -- "-$group"
            fi
        done
        ! $is_over || break
        [[ -e $_home/.batch/dismissed ]] || ((SECONDS - busy_at > _idle || _is_share)) && now=last || now=more
        printf '%-24s\n' "$offered $now" 1<>"$_local/offered"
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
    mkdir -p "$_own" && cd "$BATCH_DIR" && : >stdout && : >stderr && : >"$BATCH_RESULT" && : >"$BATCH_SPAWN" || exit 125
    [ ! -d "$_inputs" ] || cp -Rsf "$_inputs/." . || exit 125
}
_list() { set -- ** && _listed=$*; }

_run_cold() {
    set -m
    PATH=$_path "$BASH" $_flag "$_root/.batch/item.sh" </dev/null >>stdout 2>>stderr 3>&- 4>&- 5>&- &
    set +m
    _group=$!
    _note "$_group" $((_limit ? SECONDS + _limit : 0))
    wait "$_group"
    _status=$? _how=exit
    if ((_status > 128)); then # only the job table tells a signal from `exit 137`
        LC_ALL=C jobs -l %% >"$_local/table.$_slot"
        [[ $(<"$_local/table.$_slot") == *" Exit $_status "* ]] || _how=signal _status=$((_status - 128))
    fi
    ((!_limit)) || [ ! -e "$_local/late.$_group" ] || { _how=late; rm -f "$_local/late.$_group"; }
    kill -s KILL -- "-$_group"
}

# A function's items fork from one Python. If that does not start, each is run by itself, and so shows why.
_run_warm() {
    local line
    if [ -z "$_server" ]; then
        printf '%s\n' "$1" 'export BATCH_SERVE=1' return >"$_own/node.sh"
        set -m
        coproc _pipes { PATH=$_path exec "$BASH" $_flag "$_root/.batch/item.sh" 2>>"$_log" 3>&- 4>&- 5>&-; }
        set +m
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
        "$code" "$signal" $((_epoch + _began / 1000)) $((_epoch + SECONDS)) "$_node" "$(wc -c <"$BATCH_RESULT")" "$(wc -c <"$BATCH_SPAWN")" >"$_own/exit"
}

_milliseconds() { _now=${EPOCHREALTIME//[.,]/} && _now=$((${_now:-0} ? _now / 1000 - _epoch * 1000 : SECONDS * 1000)); }

# A chunk calls this for each item: its node, its label, its walltime in seconds, its node.sh, for a function its variables
# as JSON, and then the names and texts of more files.
_item() {
    $_is_giving_back && return
    local id=$1 label=$2 script=$4 variables=$5 names=. result= spawn= place=- before
    _limit=$3
    shift 5
    if ((_done && SECONDS + (_limit ? _limit : _longest / 1000) + _GRACE > _end)); then
        _is_giving_back=true _is_spent=true
        return
    fi
    # The items of this chunk take long, and other slots have nothing left to take.
    if ((SECONDS > _chunk_began + _GRACE && _left > 1 && !_is_share)); then
        _chunk_began=$SECONDS
        read -r _offered _ <"$_local/offered"
        [ ! -e "$_chunks/$((_offered - 1)).taken" ] || { _is_giving_back=true; return; }
    fi
    [ -n "$_own" ] || _new_directory
    printf '%s\nreturn\n' "$script" 1<>"$_own/node.sh" || exit 125
    while (($#)); do printf %s "$2" >"$1" && names+=$1 && shift 2 || exit 125; done
    [ "$names" = "$_names" ] || { _names=$names && _list; }
    before=$_listed

    _milliseconds && _began=$_now
    { [ -n "$variables" ] && _run_warm "$script" "$variables"; } || _run_cold
    _milliseconds && ((_now -= _began, _longest = _now > _longest ? _now : _longest, _done++, _left--))
    # If the whole job is being ended, this is no outcome of the item's, and our own signal is on its way.
    case $_how$_status in signal9 | signal15 | exit137 | exit143) _pause 1 ;; esac

    if _inline "$BATCH_RESULT" && result=$_text && _inline "$BATCH_SPAWN"; then spawn=$_text; else result=$'\x1f'; fi
    _list
    if [[ $_how$_status != exit0 || $_listed != "$before" || $result == $'\x1f' || $_keeps_all == true ]] ||
        ! { _move_to_log stdout "$label" && _move_to_log stderr "$label"; }; then
        _leave_exit_record
        place=${BATCH_DIR##*/} _own=
    else
        [ -z "$result" ] || : >"$BATCH_RESULT"
        [ -z "$spawn" ] || : >"$BATCH_SPAWN"
    fi
    printf '%s %s %s %s %s\x1f%s\x1f%s\n' "$id" "$_how" "$_status" "$_now" "$place" "$result" "$spawn" >>"$_taken" || exit 125
}

_work() {
    local next=$_first more
    _slot=$1 _kept=0 _done=0 _longest=0 _own= _server= _is_spent=false _log=$_home/output.$1
    shopt -s dotglob globstar
    set +o pipefail
    trap : PIPE
    _take_own_share
    until $_is_spent; do
        { read -r _offered more <"$_local/offered"; } || _offered=0 more=more
        if ((next >= _offered)); then
            [ "$more" != last ] || break
            _note idle && _pause 0.1
            continue
        fi
        _taken=$_chunks/$((next++)).taken
        [ ! -e "$_taken" ] || continue
        # With noclobber the file is made with O_EXCL, which every shared file system decides in one place.
        set -C
        echo "$_number $_node" >"$_taken" || { [ -e "$_taken" ] && set +C && continue; exit 125; }
        set +C
        _is_giving_back=false _chunk_began=$SECONDS _left=
        . "${_taken%.taken}"
        echo . >>"$_taken" || exit 125
        [ -n "$_left" ] || { echo "${_taken%.taken} is gone or damaged" >&5; exit 125; }
    done
    [ -z "$_own" ] || rm -rf "$BATCH_DIR"
}

# It is in no group of ours, so that it outlives a kill of that.
eval 'exec 3> >(set -m; _watchdog >/dev/null 2>&1 <&0 &)'
# A pipeline, since with & the slots, and so their items, would ignore INT and QUIT.
_pipeline=
for ((_each = 0; _each < _slots; _each++)); do _pipeline+="_work $_each 5>&2 2>/dev/null | "; done
(set -o pipefail; eval "$_pipeline :") && exit
echo "A slot of this pilot was killed, or could not use $_home or $_chunks. Is the disk full?" >&2
exit 125
}
