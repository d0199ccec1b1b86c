# Part of run.sh: takes the signal _signal_name to the user's program, wherever that is among the job's processes.
# Given besides: the times _warn_at and _kill_at, which may be empty, and whether TERM is a warning too, _warns_on_stop.
#
# Only a process that catches the signal gets it, so none dies of it. Those below it are its own to tell.
_warning=$(kill -l "$_signal_name") _odd_signal=$(kill -l SYS)

_read_processes() {
    local file line pid
    _children=() _group=() _parent=() _caught=() _blocked=()
    for file in /proc/[0-9]*/stat; do
        read -r -d '' line <"$file"
        pid=${file//[^0-9]/}
        set -- ${line##*') '}
        [ $# -gt 32 ] || continue
        _children[$2]+=" $pid" _parent[pid]=$2 _group[pid]=$3 _blocked[pid]=${30} _caught[pid]=${32} line=
    done
}

# A shell runs a trap only when its program has ended, and a container's runtime would pass the signal to a shell.
_warn_from() {
    local name child
    read -r -d '' name <"/proc/$1/cmdline"
    [[ $name != *' runtime parent'* ]] || name=appinit
    case ${name##*/} in
    bash | sh | dash | ksh | zsh) ! _has_trap "$1" || _warn "$1" ;;
    appinit | sinit) ;;
    *) ! (((_caught[$1] | _blocked[$1]) >> (_warning - 1) & 1)) || { _warn "$1" "${name##*/}"; return; } ;;
    esac
    for child in ${_children[$1]}; do _warn_from "$child"; done
}

# With a trap on EXIT, bash catches every signal that would end it, and then ends. Only its text can tell.
_has_trap() {
    ((_caught[$1] >> (_warning - 1) & 1)) || return
    ! ((_caught[$1] >> (_odd_signal - 1) & 1)) ||
        grep -Eiqas "trap .*[ G]($_signal_name|$_warning)\b" "/proc/$1/fd/255" "/proc/$1/cmdline" "$_own/node.sh"
}

_warn() {
    _was_heard=true
    [ -z "${_warned[$1]}" ] || return 0
    _warned[$1]=yes
    # srun takes the other signals for an order to end its step.
    if [[ $2 == srun && $_signal_name != USR? ]]; then timeout 60 scancel --signal="$_signal_name" "$SLURM_JOB_ID"; else kill -n "$_warning" "$1"; fi
}

# It goes on looking, since a program may start, or set its handler, after the warning. It ends when the wrapper does.
_warner() {
    _trap_all ''
    read -r _job || return
    local said= left=${_warn_at:+$((_warn_at - $(date +%s)))} pid
    _warned=()
    [[ $left == 0 || $left == -* ]] || read -r ${left:+-t $left} said
    while [ $? != 1 ]; do
        : >"$_own/warned"
        _was_heard=false
        _read_processes
        for pid in "${!_group[@]}"; do ((_group[pid] != _job || _group[_parent[pid]] == _job)) || _warn_from "$pid"; done
        [ "$said" != 15 ] || $_was_heard || kill -n 15 "$_job"
        if [ -n "$_kill_at" ] && (($(date +%s) >= _kill_at)); then : >"$_own/out-of-time"; kill -s KILL -- "-$_job"; fi
        read -r -t 1 said
    done
}

eval 'exec 5> >(exec 6>&- 9>&- >/dev/null 2>&1; _warner)' && _listeners+=' 5'
_pass_on() {
    if [[ $1 == "$_warning" || ($1 == 15 && $_warns_on_stop == true) ]]; then _tell 5 "$1"; else _signal_job "$1"; fi
}
