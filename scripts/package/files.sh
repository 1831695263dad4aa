#!/bin/sh
# Usage: files.sh install OS PREFIX PROGRAM_FOLDER
#        files.sh uninstall OS PREFIX
#
# The one list of what rspd puts under a prefix, for `make install` and for the packages. OS is as `uname -s` says it.
set -eu
umask 022

action=$1 os=$2 prefix=$3 programs=${4:-}

# Usage: place MODE SOURCE DESTINATION
place() {
    if [ "$action" = uninstall ]; then
        rm -f "$prefix/$3"
        return
    fi
    if ! mkdir -p "$prefix/${3%/*}" || ! install -m "$1" "$2" "$prefix/$3"; then
        echo "Cannot install in $prefix. Use sudo, or choose another folder with PREFIX=." >&2
        exit 1
    fi
}

for program in rspd rspd-link; do
    place 755 "$programs/$program" "bin/$program"
    place 644 "docs/man/$program.1" "share/man/man1/$program.1"
done

place 644 transport/link/rspd_lldb.py share/rspd/rspd_lldb.py

for page in LICENSE README.md docs/*.md docs/*.svg docs/development/*.md; do
    place 644 "$page" "share/doc/rspd/$page"
done

if [ "$os" = Darwin ]; then
    place 755 scripts/package/rspd-service bin/rspd-service
    [ "$action" = uninstall ] || scripts/package/inline.sh scripts/package/rspd-service "$prefix/bin/rspd-service"
    place 644 launchd/macos.plist share/rspd/macos.plist
    place 644 docs/man/rspd-service.8 share/man/man8/rspd-service.8
fi

if [ "$action" = uninstall ]; then
    rmdir "$prefix/share/doc/rspd/docs" "$prefix/share/doc/rspd" "$prefix/share/rspd" 2>/dev/null || true
    echo "Removed rspd from $prefix"
else
    echo "Installed rspd in $prefix"
fi
