#!/bin/sh
# Usage: dist.sh BUILD_FOLDER VERSION URL
#
# Packs what is already built into BUILD_FOLDER/dist. URL is the folder from which the source tarball will be served.
set -eu
umask 022

build=$1 version=$2 url=$3
dist=$build/dist
stage=$build/stage
maintainer="${DEBFULLNAME:-The rspd authors} <${DEBEMAIL:-root@localhost}>"

# Usage: pack OUTPUT TAR_ARGUMENT...
pack() {
    output=$1
    shift
    tar --create --gzip --owner=0 --group=0 --numeric-owner --sort=name --file "$dist/$output" "$@"
}

source_tarball() {
    if [ -e .git ]; then
        git ls-files >"$stage/sources"
    else
        find . -path ./build -prune -o -name __pycache__ -prune -o -type f -print | cut -c 3- >"$stage/sources"
    fi
    pack "rspd-$version.tar.gz" --transform "s|^|rspd-$version/|S" --files-from "$stage/sources"
}

homebrew_formula() {
    digest=$(sha256sum "$dist/rspd-$version.tar.gz" | cut -d ' ' -f 1)
    sed -e "s|@URL@|$url/rspd-$version.tar.gz|" -e "s|@VERSION@|$version|" -e "s|@SHA256@|$digest|" \
        scripts/package/rspd.rb.in >"$dist/rspd.rb"
}

# The licences of what the Darwin binaries have linked in ask to travel with them.
add_library_licences() {
    mkdir -p "$1"
    cp "$RSPD_TOOLS/libuv-source/LICENSE" "$1/LICENSE.libuv"
    cat "$RSPD_TOOLS/capstone-source/LICENSE.TXT" "$RSPD_TOOLS/capstone-source/LICENSE_LLVM.TXT" >"$1/LICENSE.capstone"
}

macos_tarball() {
    name=rspd-$version-$1
    scripts/package/files.sh install Darwin "$stage/$name" "$build/darwin/$1" >/dev/null
    add_library_licences "$stage/$name/share/doc/rspd"
    pack "$name.tar.gz" --directory "$stage" "$name"
}

# Usage: deb TREE ARCHITECTURE DEPENDS SECTION
deb() {
    mkdir -p "$1/DEBIAN"
    cat >"$1/DEBIAN/control" <<END
Package: rspd
Version: $version
Architecture: $2
Maintainer: $maintainer
Installed-Size: $(du -sk "$1" | cut -f 1)
Depends: $3
Section: $4
Priority: optional
Description: remote debug server for lldb and gdb
 rspd runs beside a program and answers the GDB remote serial protocol, so
 that an unmodified lldb, gdb or IDE can debug it over TCP or usbmux.
END
    # The dpkg of an old jailbreak knows no newer compression.
    dpkg-deb --root-owner-group -Zgzip --build "$1" "$dist/rspd_${version}_$2.deb" >/dev/null
}

# Usage: ios_deb JOB ARCHITECTURE PREFIX. Jailbreaks tell rootless packages from rootful ones by the architecture.
ios_deb() {
    tree=$stage/$1
    install -D -m 755 "$build/darwin/ios-universal/rspd" "$tree$3/usr/bin/rspd"
    install -D -m 644 "launchd/$1.plist" "$tree$3/Library/LaunchDaemons/org.rspd.daemon.plist"
    install -D -m 644 launchd/ios.entitlements "$tree$3/usr/share/rspd/ios.entitlements"
    install -D -m 644 docs/man/rspd.1 "$tree$3/usr/share/man/man1/rspd.1"
    install -D -m 644 LICENSE "$tree$3/usr/share/doc/rspd/LICENSE"
    add_library_licences "$tree$3/usr/share/doc/rspd"
    for script in postinst prerm postrm; do
        scripts/package/inline.sh "scripts/package/$script" "$tree/DEBIAN/$script" "$3"
    done
    deb "$tree" "$2" 'firmware (>= 14.0)' Development
}

linux_deb() {
    tree=$stage/linux
    scripts/package/files.sh install Linux "$tree/usr" "$build" >/dev/null
    strip "$tree"/usr/bin/*
    gzip -9n "$tree"/usr/share/man/man1/*
    mv "$tree/usr/share/doc/rspd/LICENSE" "$tree/usr/share/doc/rspd/copyright"
    # capstone is linked in, so its licence goes along.
    cat "$RSPD_TOOLS"/capstone-source/LICENSE*.TXT >"$tree/usr/share/doc/rspd/LICENSE.capstone"
    # dpkg-shlibdeps runs only in what looks like a source package.
    mkdir "$stage/debian"
    touch "$stage/debian/control"
    depends=$(cd "$stage" && dpkg-shlibdeps -O --warnings=0 linux/usr/bin/* 2>/dev/null)
    deb "$tree" "$(dpkg --print-architecture)" "${depends#shlibs:Depends=}" devel
}

rm -rf "$dist" "$stage"
mkdir -p "$dist" "$stage"
source_tarball
homebrew_formula
macos_tarball macos-arm64
macos_tarball macos-x86_64
ios_deb ios-rootful iphoneos-arm ''
ios_deb ios-rootless iphoneos-arm64 /var/jb
linux_deb
cp docs/man/* "$dist"
(cd "$dist" && sha256sum -- *) >"$stage/SHA256SUMS"
mv "$stage/SHA256SUMS" "$dist"
rm -rf "$stage"
ls -l "$dist"
