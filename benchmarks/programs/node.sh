#!/bin/bash
# A tree that counts its own nodes, but for three. Usage: node.sh root BRANCHES WAIT
# A branch is 100 nodes. When all are done come 100 more, which first run the command WAIT.

add() { # so many times, a child or a follow-on, its command
    for ((n = 0; n < $1; n++)); do printf '{"%s": {"command": "%s"}}\n' "$2" "$3"; done >>"$BATCH_SPAWN"
}
total() { echo $(($(tr -d '[]' <"$BATCH_CHILD_RESULTS" | tr , +) + $1)); }
leaf='echo 1 > $BATCH_RESULT'

case $1 in
root) add "$2" child "bash $0 branch" && add 1 follow_on "bash $0 last '$3'" ;;
branch) add 98 child "$leaf" && add 1 follow_on "bash $0 sum 2" ;;
last) add 100 child "$2; $leaf" && add 1 follow_on "bash $0 sum $(total 0)" ;;
sum) total "$2" >"$BATCH_RESULT" ;;
esac
