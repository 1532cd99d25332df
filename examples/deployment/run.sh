#!/usr/bin/env bash
# Runs the commands of docs/deployment.md on one machine: a server and its devices, each in a network
# namespace of its own, joined by a bridge that leads nowhere else. Needs root, iproute2 and nginx.
#
#   run.sh DATA OUT [FLAG...]    DATA is the MotionSense zip; the flags go to `fedwear server run`
#
# TRAIN and TEST name the subjects, POLICY holds flags for every `fedwear device init`, and STUDY
# is the study's file. WORK keeps the server's and devices' folders and logs, instead of deleting them.
# With DATA=synthetic, give a STUDY that lists the synthetic cohort's classes.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 DATA OUT [FLAG...]" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
PATH=$here/../../.venv/bin:$PATH:/usr/sbin
data=$1 out=$2
shift 2
read -ra train <<<"${TRAIN:-2 3 4 5 7}"
read -ra test <<<"${TEST-1 6 14}"
read -ra policy <<<"${POLICY:-}"
work=${WORK:-$(mktemp -d)}
prefix=fedwear-$$ hosts=() pids=() owners=()

finish() {
    kill "${pids[@]}" 2>/dev/null || true
    wait
    for host in "${hosts[@]}"; do ip netns delete "$prefix-$host"; done
    [[ -n ${WORK:-} ]] || rm -rf "$work"
}
trap finish EXIT

add_host() {
    ip netns add "$prefix-$1"
    hosts+=("$1")
    ip -n "$prefix-$1" link set lo up
}
on() { ip netns exec "$prefix-$1" "${@:2}"; }
start() { # Not through `on`, so that $! is the command's own process.
    ip netns exec "$prefix-$1" "${@:2}" 2>"$work/$1.log" &
    pids+=($!)
}
owner() { # Owners act side by side.
    on "$1" fedwear device "$2" "$work/$1" "${@:3}" --yes >>"$work/$1.terms" &
    owners+=($!)
}
await_owners() {
    for pid in "${owners[@]}"; do wait "$pid"; done
    owners=()
}

mkdir -p "$work"
add_host server
on server ip link add hub type bridge
on server ip address add 10.77.0.1/24 dev hub
on server ip link set hub up
on server fedwear server init "$work/server" --address 10.77.0.1:8443

for name in "${train[@]}" "${test[@]}"; do
    host=device-$name
    add_host "$host"
    on server ip link add "to-${#hosts[@]}" type veth peer name eth0 netns "$prefix-$host"
    on server ip link set "to-${#hosts[@]}" master hub up
    on "$host" ip address add "10.77.0.${#hosts[@]}/24" dev eth0
    on "$host" ip link set eth0 up

    recordings=$data
    if [[ $data != synthetic* ]]; then # Each device gets its own subject's files alone.
        recordings=$work/recordings-$name
        python3 - "$data" "$name" "$recordings" <<'PYTHON'
import sys, zipfile
archive, name, folder = zipfile.ZipFile(sys.argv[1]), *sys.argv[2:]
archive.extractall(folder, [n for n in archive.namelist() if n.endswith(f"/sub_{name}.csv")])
PYTHON
    fi
    consent=("${policy[@]}")
    if [[ " ${test[*]} " == *" $name "* ]]; then consent+=(--share-score); fi
    owner "$host" init --name "$name" --data "$recordings" "${consent[@]}"
done
await_owners

on server fedwear server enrol "$work/server" "$work"/device-*/card.json
start server fedwear server up "$work/server"
for host in "${hosts[@]:1}"; do owner "$host" approve "$work/server/invitation.json"; done
await_owners
for host in "${hosts[@]:1}"; do start "$host" fedwear device up "$work/$host"; done
until on server fedwear server status "$work/server" >/dev/null 2>&1; do
    kill -0 "${pids[0]}" 2>/dev/null || { cat "$work/server.log" >&2 && exit 1; }
    sleep 1
done

held_out=$(IFS=, && echo "${test[*]:-none}")
on server fedwear server run "$work/server" --config "${STUDY:-$here/motionsense.toml}" \
    --epsilon 8 --set privacy.insist=true --test-subjects "$held_out" --out "$out" "$@"
on "${hosts[1]}" fedwear device status "$work/${hosts[1]}" >&2
