#!/usr/bin/env bash
# A private study with a helper, on loopback, whose devices join by link and are up one at a time.
# One joins late, one withdraws, and the server and the helper are each killed once. Needs nginx.
#
#   never_together.sh DATA OUT [FLAG...]    DATA is MotionSense; the flags go to `fedwear server run`
#
# TRAIN, LATE and TEST name the subjects, and the second of TRAIN withdraws. STUDY is the study's
# file, and ROUNDS its number of rounds: each costs every device one start of Python. PORT is the
# first of three free ports. WORK keeps everyone's folders and logs, instead of deleting them.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 DATA OUT [FLAG...]" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:$here/../../.venv/bin:/usr/sbin
data=$1 out=$2 late=${LATE:-15} tested=${TEST:-1} port=${PORT:-18443}
shift 2
read -ra train <<<"${TRAIN:-2 3 4 5 7 8 9 10 11 12 13}"
work=${WORK:-$(mktemp -d)}
server=$work/server helper=$work/helper
declare -A pids

finish() {
    kill "${pids[@]}" 2>/dev/null || true
    wait
    [[ -n ${WORK:-} ]] || rm -rf "$work"
}
trap finish EXIT

start() { # Starts the server or the helper, and waits until it is ready.
    fedwear "$1" up "$work/$1" 2>"$work/$1.log" &
    pids[$1]=$!
    until grep -qs Ready "$work/$1.log"; do
        kill -0 "${pids[$1]}" 2>/dev/null || { cat "$work/$1.log" >&2 && exit 1; }
        sleep 0.5
    done
}
crash() {
    echo "The $1 is killed, and started again."
    kill -9 "${pids[$1]}"
    wait "${pids[$1]}" 2>/dev/null || true
    sleep 3 # Its children notice, and free their ports.
    mv "$work/$1.log" "$work/$1.before.log"
    start "$1"
}
join() { # In MotionSense, a device's name picks its subject.
    local link
    link=$(fedwear server invite "$server" 2>/dev/null)
    fedwear device join "$work/device-$1" "$link" --name "$1" --data "$data" --yes "${@:2}" | tail -1
}
visit() { fedwear device up "$work/device-$1" --once 2>>"$work/device-$1.log"; }
fact() { fedwear server status "$server" | sed -n "s/^$1: //p"; }

mkdir -p "$work"
fedwear helper init "$helper" --address "127.0.0.1:$((port + 1))"
fedwear server init "$server" --address "127.0.0.1:$port" --superlink-port "$((port + 2))"
start helper
fedwear server pair "$server" "$(fedwear helper invite "$helper")"
start server
for name in "${train[@]}"; do join "$name"; done
join "$tested" --share-score

fedwear server run "$server" --config "${STUDY:-$here/motionsense.toml}" --epsilon 8 --detach \
    --set "privacy.linear.rounds=${ROUNDS:-3}" --quorum "$((${#train[@]} - 1))" --keep-open 0 \
    --set privacy.insist=true --test-subjects "$tested" --out "$out" "$@"

visits=0
while state=$(fact State) && [[ $state != finished* ]]; do
    [[ $state != stopped* ]] || { echo "$state" >&2 && exit 1; }
    echo "Spent: $(fact Spent)."
    for name in "${train[@]}"; do
        visit "$name"
        case $((visits += 1)) in
        2) crash server ;;
        3) crash helper && join "$late" ;;
        esac
    done
    if [[ ${train[-1]} != "$late" ]]; then
        fedwear device withdraw "$work/device-${train[1]}" --yes | tail -1
        train=("${train[0]}" "${train[@]:2}" "$late")
    fi
done

until [[ -e $work/device-$tested/scores.json ]]; do visit "$tested"; done
fedwear server status "$server"
fedwear device status "$work/device-$tested" | tail -2
