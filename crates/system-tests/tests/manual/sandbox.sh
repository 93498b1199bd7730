#!/bin/sh
# Runs a page's script. It is the first process of new network, mount and PID namespaces.
set -eu
[ $$ = 1 ]
checkout=$1 falcon=$2 library=$3 script=$4

# A page can change /etc, /run and its own directory, and all that ends with it.
mount -t tmpfs tmpfs /run
mkdir -p /run/page/etc /run/page/work /run/page/home /run/page/tmp /run/page/bin
mount -t overlay -o lowerdir=/etc,upperdir=/run/page/etc,workdir=/run/page/work overlay /etc
mount -o remount,bind,ro /
ip link set lo up

export HOME=/run/page/home TMPDIR=/run/page/tmp PATH="/run/page/bin:$PATH:/usr/sbin:/sbin"
export PKG_CONFIG_PATH=/run/page/lib/pkgconfig CMAKE_PREFIX_PATH=/run/page
ln -s "$falcon" /run/page/bin/falcon
"$checkout/scripts/install-c-library" "$library" /run/page >/dev/null
cd "$HOME"
ln -s "$checkout/crates" "$checkout/docs" "$checkout/examples" "$checkout/packaging" .
exec bash "$script"
