#!/bin/sh
# Usage: inline.sh SCRIPT OUTPUT [PREFIX]
#
# Writes SCRIPT with job.sh in place of the line that sources it, since an installed script has to stand alone.
set -eu

mkdir -p "$(dirname "$2")"
sed -e '/^# shellcheck source=/d' -e '/^\. .*job\.sh"$/{' -e "r $(dirname "$0")/job.sh" -e d -e '}' "$1" |
    sed -e '/^# shellcheck shell=/d' -e "s|^prefix=\$|prefix=${3:-}|" >"$2"
chmod 755 "$2"
