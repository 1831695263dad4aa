#!/bin/sh
# Usage: demo.sh BUILD_FOLDER
#
# Shows real debuggers stopping a sample program through rspd: natively, and on Linux also as an arm64 Mach-O
# program that the Mach backend drives on the model of XNU.
set -eu

build=$1
work=$build/demo
source=scripts/demo.c
server=
mkdir -p "$work"
trap '[ -z "$server" ] || kill "$server" 2>/dev/null' EXIT

show() {
    printf '$'
    for word; do
        case $word in
        *' '*) printf " '%s'" "$word" ;;
        *) printf ' %s' "$word" ;;
        esac
    done
    echo
}

# Usage: serve RSPD PROGRAM. Sets `port` once the server listens.
serve() {
    rm -f "$work/log"
    mkfifo "$work/log"
    show "$1" --once localhost:0 "$2"
    "$1" --once localhost:0 "$2" 2>"$work/log" &
    server=$!
    exec 3<"$work/log"
    while read -r line <&3; do
        echo "$line"
        port=$(echo "$line" | sed -n 's/^Listening on port \([0-9]*\).*/\1/p')
        [ -z "$port" ] || return 0
    done
    exit 1
}

debug() {
    show "$@"
    "$@" </dev/null
    wait "$server"
    server=
}

with_lldb() {
    debug "$(command -v lldb-19 || echo lldb)" --no-lldbinit --batch "$1" -o "gdb-remote $port" \
        -o 'breakpoint set --name greatest_divisor' -o continue -o bt -o finish -o 'breakpoint delete 1' -o continue
}

with_gdb() {
    debug gdb -nx -batch "$1" -ex "target remote localhost:$port" \
        -ex 'break greatest_divisor' -ex continue -ex bt -ex finish -ex delete -ex continue
}

printf '\n== A program of this machine\n'
cc -g -o "$work/native" "$source"
serve "$build/rspd" "$work/native"
if [ "$(uname -s)" = Darwin ]; then
    with_lldb "$work/native"
    exit
fi
with_gdb "$work/native"

printf '\n== An arm64 Mach-O program, through the Mach backend and the model of XNU\n'
clang-19 -target arm64-apple-macos11 -g -ffreestanding -fno-stack-protector -c -o "$work/macho.o" "$source"
ld64.lld-19 -arch arm64 -platform_version macos 11.0 11.0 -e _main -o "$work/macho" "$work/macho.o"
serve "$build/rspd-model" "$work/macho"
with_lldb "$work/macho"
