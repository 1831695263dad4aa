# shellcheck shell=sh
# The launchd job and its token. Packaging copies this file into each script that sources it.

# DPKG_ROOT is dpkg's name for a file system that is being prepared in a folder; DESTDIR is make's.
root=${DPKG_ROOT:-${DESTDIR:-}}
# Where a rootless jailbreak keeps its files. Packaging fills it in.
prefix=
label=org.rspd.daemon
job=$prefix/Library/LaunchDaemons/$label.plist
token=$prefix/etc/rspd/token

# Keeps a token that exists, so that hosts still get in after an upgrade.
make_token() {
    mkdir -p "$root${token%/*}" "$root$prefix/var/log"
    if [ ! -s "$root$token" ]; then
        secret=$(od -A n -N 32 -t x1 /dev/urandom | tr -d ' \n')
        if [ ${#secret} -ne 64 ]; then
            echo "rspd: cannot make a token, which takes od, tr and /dev/urandom" >&2
            exit 1
        fi
        rm -f "$root$token"
        (umask 077 && echo "$secret" >"$root$token")
    fi
    chmod 600 "$root$token"
}

remove_token() {
    rm -f "$root$token"
    rmdir "$root${token%/*}" 2>/dev/null || true
}

# Succeeds also when the job is not loaded.
unload_job() {
    launchctl unload "$root$job" >/dev/null 2>&1 || true
}

load_job() {
    unload_job
    if ! launchctl load "$root$job"; then
        echo "rspd: launchd refused $job. Is another program listening on port 1234?" >&2
        exit 1
    fi
    echo "rspd answers on 127.0.0.1:1234, to a peer that has the token in $token."
}
