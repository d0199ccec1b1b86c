# Asks the account's login shell what it sets up. The transport puts this before a request, and remembers the answer:
# batch_umask, and batch_login, which is shell text that turns this session into that login.
# With batch_for_setup, the text also has what is not exported, since login_setup may use it.

# Runs in the login shell, among the profile's options and functions. Each field ends in a NUL.
batch_report='{
    builtin printf "batch-login\0"; builtin umask; builtin printf "\0"
    /usr/bin/env -0; builtin printf "\0"
    builtin set +aeuvx; IFS=$'"'\n'"'
    for batch_name in c d f l m n s t u v; do
        builtin printf "ulimit -S -%s " $batch_name; builtin ulimit -S -$batch_name || builtin echo hard
    done
    if [[ $batch_for_setup ]]; then
        for batch_name in $(builtin compgen -v -X "BASH*"); do
            builtin printf "[[ \${%s+set} ]] || " $batch_name; builtin declare -p $batch_name || builtin echo :
        done
        builtin alias -p; builtin declare -f
    else builtin declare -fx; fi
    builtin printf "\0"
}'

batch_log_in() {
    local in_bash="exec bash --norc -c 'eval \"\$batch_report\"'"
    export batch_report batch_for_setup
    cd ~ || :
    # A profile that replaces its shell with another drops the -c, and csh takes none. Those read stdin.
    printf '\n\n\n\n\n\n\n\n%s\n' "$in_bash" | case ${SHELL##*/} in
    bash) "$SHELL" -l -c '\builtin eval "$batch_report"' ;;
    csh | tcsh) "$SHELL" -l ;;
    false | nologin) eval "$in_bash" ;;
    *) "$SHELL" -l -c "$in_bash" ;;
    esac
}

# Debian's profile resets PATH. What the worker or a .bashrc had added goes back in, before the first directory that stayed.
batch_merge_path() {
    local IFS=: _each _lost= _merged=
    for _each in $PATH; do
        [[ :$_value: == *:"$_each":* || $_each =~ ^(/usr(/local)?)?/(s?bin|games)$ ]] || _lost+=$_each:
    done
    for _each in $_value; do
        [[ :$PATH: != *:"$_each":* ]] || _merged+=$_lost _lost=
        _merged+=$_each:
    done
    _merged+=$_lost _value=${_merged%:}
}

# Only what the login changed is kept, so that a later session has its own KRB5CCNAME and the like.
# We read up to the last field and not to the end, which a program that the profile left running would put off.
batch_read_report() {
    local _field _name _value _was_exported _mask _text= _gone=" "
    while LC_ALL=C IFS= read -r -d '' _field || return; [[ $_field != *batch-login ]]; do :; done
    read -r -d '' _mask || return
    for _name in $(compgen -e); do _gone+="$_name "; done
    while LC_ALL=C IFS= read -r -d '' _field || return; [[ $_field ]]; do
        _name=${_field%%=*} _value=${_field#*=} _was_exported=
        [[ $_gone != *" $_name "* ]] || _was_exported=yes _gone=${_gone/ "$_name" / }
        case $_name in
        *[!A-Za-z0-9_]* | batch_* | _ | SHLVL | PWD | OLDPWD | IFS) continue ;;
        SHELLOPTS | BASHOPTS) printf -v _text '%sbatch_options+=(%q)\n' "$_text" "$_field"; continue ;;
        AIRFLOW_*) continue ;; # on an Airflow host, the profile may hold its secrets
        esac
        [ "$_name" != PATH ] || batch_merge_path
        [[ $_was_exported && ${!_name} == "$_value" ]] || printf -v _text '%sdeclare -x %q\n' "$_text" "$_name=$_value"
    done
    LC_ALL=C IFS= read -r -d '' _field || return
    batch_umask=$_mask batch_login="unset -v$_gone"$'\n'$_text$_field
}

batch_read_report < <(batch_log_in 2>/dev/null)
