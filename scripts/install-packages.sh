#!/bin/sh
# Usage: install-packages.sh GROUP...
#
# Installs the system packages that the groups need and this machine lacks: through apt, or Homebrew on a Mac.
# Without the right to install, prints the one command to run and fails.
set -eu

debian_packages() {
    case $1 in
    build) echo gcc libc6-dev make pkg-config libuv1-dev libcapstone-dev zlib1g-dev libusbmuxd-dev ;;
    demo) debian_packages build && echo libunicorn-dev clang-19 lld-19 lldb-19 gdb ;;
    darwin) echo make clang-19 llvm-19 python3 libusbmuxd-dev xz-utils ;;
    dist) debian_packages build && debian_packages darwin && echo dpkg-dev git ;;
    fuzz) debian_packages demo && debian_packages darwin && echo libclang-rt-19-dev python3-pytest ;;
    lint) debian_packages demo && echo clang-format-19 clang-tidy-19 mypy shellcheck git ;;
    test)
        debian_packages fuzz && debian_packages dist
        echo libc++-19-dev libc++abi-19-dev
        echo g++ binutils gdb-multiarch gdbserver libusbmuxd-tools elfutils shellcheck groff-base iproute2 procps strace
        echo python3-pytest-xdist
        echo gcc-aarch64-linux-gnu gcc-arm-linux-gnueabihf libc6-dev-arm64-cross libc6-dev-armhf-cross
        if [ "$(uname -m)" = x86_64 ]; then echo gcc-i686-linux-gnu libc6-dev-i386-cross libc6-i386; fi
        echo libstdc++6-arm64-cross libstdc++6-armhf-cross python3-lldb-19
        echo gdb-source dejagnu llvm-19-tools python3-packaging python3-pexpect util-linux openssl openssh-client openssh-server
        echo delve golang-go redis-tools libpython3.11-testsuite libpcre2-8-0
        echo qemu-system-arm debian-installer-12-netboot-arm64 debian-installer-12-netboot-armhf cpio
        ;;
    bench | conformance) debian_packages test ;;
    *) unknown_group "$1" ;;
    esac
}

# Xcode's command line tools bring the compiler, lldb, Python and zlib.
homebrew_packages() {
    case $1 in
    build | demo | darwin | dist | bench | conformance) echo pkgconf libuv capstone libusbmuxd ;;
    test | fuzz) homebrew_packages build && echo pytest unicorn llvm@19 lld@19 shellcheck ;;
    lint) homebrew_packages build && echo unicorn llvm@19 mypy shellcheck ;;
    *) unknown_group "$1" ;;
    esac
}

unknown_group() {
    echo "install-packages: no group is named $1" >&2
    exit 2
}

has_debian_package() {
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | head -n 1)" = installed ]
}

has_homebrew_package() {
    brew list --versions "$1" >/dev/null
}

# Usage: missing LIST_FUNCTION TEST_FUNCTION GROUP...
missing() {
    list=$1 has=$2 wanted=
    shift 2
    for group; do
        wanted="$wanted $("$list" "$group")" || exit
    done
    for package in $(echo "$wanted" | tr ' ' '\n' | sort -u); do
        "$has" "$package" || printf ' %s' "$package"
    done
}

install_with_apt() {
    packages=$(missing debian_packages has_debian_package "$@")
    [ -n "$packages" ] || return 0
    command="apt-get update && apt-get install -y --no-install-recommends$packages"
    if [ "$(id -u)" = 0 ]; then
        as_root='env'
    elif sudo -n true 2>/dev/null; then
        as_root='sudo'
    else
        printf "Some packages are missing, and installing them needs root. Run:\n\n    sudo sh -c '%s'\n\n" "$command" >&2
        exit 1
    fi
    echo "Installing with apt:$packages"
    # One unreachable archive fails the update, while the others may have all that we need.
    $as_root apt-get -qq update || true
    # shellcheck disable=SC2086
    $as_root DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y --no-install-recommends \
        $packages >/dev/null
}

install_with_homebrew() {
    if ! xcode-select -p >/dev/null 2>&1; then
        printf "Xcode's command line tools are missing. Run:\n\n    xcode-select --install\n\n" >&2
        exit 1
    fi
    if ! command -v brew >/dev/null; then
        echo "Homebrew is missing. Install it, or provide these another way: $(homebrew_packages "$1" | xargs)" >&2
        exit 1
    fi
    packages=$(missing homebrew_packages has_homebrew_package "$@")
    [ -n "$packages" ] || return 0
    echo "Installing with Homebrew:$packages"
    # shellcheck disable=SC2086
    brew install $packages
}

if [ "$(uname -s)" = Darwin ]; then
    install_with_homebrew "$@"
elif command -v apt-get >/dev/null; then
    install_with_apt "$@"
else
    packages=$(missing debian_packages false "$@")
    echo "This system has no apt, so nothing was installed. It needs its equivalents of Debian's:$packages" >&2
fi
