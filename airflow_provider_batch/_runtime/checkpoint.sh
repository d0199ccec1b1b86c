# Part of run.sh, for a job with `checkpoint`. Given: _signal_name, _continue_code, _before, _walltime and _transfers.
. "$_own/link.sh" || exit 125 # _home, _is_users and _link
_restarts=$(cat "$_own/starts" 2>/dev/null)
rm -f "$_own/warned" "$_own/out-of-time" && printf . >>"$_own/starts" || exit 125

_checkpoint=$_home _is_news=false
if $_is_users; then
    _transfers=false
elif $_transfers; then # what an eviction has kept is newer than what we sent
    _checkpoint=$_own/checkpoint
    if [ -d "$_checkpoint" ]; then _is_news=true; elif [ -d "$_checkpoint.in" ]; then mv "$_checkpoint.in" "$_checkpoint" || exit 125; fi
    rm -rf "$_checkpoint.in"
else
    _latest=0
    for _each in "$_home"/*; do _each=${_each##*/}; [[ $_each == *[^0-9]* ]] || ((_each < _latest)) || _latest=$_each; done
    _checkpoint=$_home/$_latest
    if [ -e "$_checkpoint.lost" ]; then # that job may still be writing to it
        _copy=$_home/copy.${_root##*/} _checkpoint=$_home/$((_latest + 1))
        rm -rf "$_copy" && cp -pR "$_home/$_latest" "$_copy" && mv "$_copy" "$_checkpoint" || exit 125
    fi
fi
mkdir -p "$_checkpoint" || exit 125
export BATCH_CHECKPOINT_DIR=$_checkpoint BATCH_CONTINUATION=$((_link + ${#_restarts})) BATCH_CHECKPOINT_EXIT_CODE=$_continue_code
declare -p BATCH_CHECKPOINT_DIR BATCH_CONTINUATION BATCH_CHECKPOINT_EXIT_CODE >"$_own/checkpoint.env" || exit 125

# The scheduler's clock may have started before ours, and its limit may have been edited.
_end=${_walltime:+$((_started + _walltime))}
if [[ $SLURM_TASK_PID && $SLURM_JOB_END_TIME ]]; then
    _end=$SLURM_JOB_END_TIME
elif [ -r "$_CONDOR_JOB_AD" ]; then
    _began=$_started _allowed=
    while read -r _name _ _value; do
        [[ $_value == *[^0-9]* ]] || case $_name in JobCurrentStartDate) _began=$_value ;; AllowedJobDuration) _allowed=$_value ;; esac
    done <"$_CONDOR_JOB_AD"
    _end=${_allowed:+$((_began + _allowed))}
fi
_warn_at=${_end:+$((_end - _before))} _kill_at=
# A job that HTCondor ends for its time sends nothing back.
! $_transfers || _kill_at=${_end:+$((_end - (_before + 3) / 4))}

_after_checkpoint() {
    # Slurm's TERM ends the shell around a program at once, while the program may still be saving.
    if $_stopped && ((_status != 0 && _status != _continue_code)); then
        [ -z "$_CONDOR_JOB_AD" ] || kill -s TERM -- "-$_job" # HTCondor has told only us
        while kill -0 -- "-$_job"; do sleep 0.2; done
    fi 2>/dev/null
    [ ! -e "$_own/out-of-time" ] || _more=',"out_of_time":true'
    $_transfers && ! $_is_news || return 0
    (shopt -s globstar dotglob nullglob; for _each in "$_checkpoint"/**/*; do [ "$_each" -nt "$_own/checkpoint.env" ] && exit; done; exit 1) ||
        rm -rf "$_checkpoint"
}
