#!/usr/bin/env bash
# examples/run and tests/run in a minimal Debian that has nothing else, so that no install step is hidden. It needs root,
# and takes this machine's package sources, so that must be a Debian.
# shellcheck source=tests/support/helpers.sh
source "$(dirname "$0")/../support/helpers.sh"
cd "$root"
# shellcheck source=cmake/packages.sh
source cmake/packages.sh
if ((EUID != 0)) || ! grep -qsx 'ID=debian' /etc/os-release; then
  note_skip "a fresh Debian can be made only by root on Debian"
  exit 0
fi
require_packages debootstrap git

system=$scratch
chmod 755 "$system"
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Identifier: Packages' | sed -n 1p)
debootstrap --variant=minbase "$suite" "$system" "$mirror" >/dev/null
cp /etc/hosts "$system/etc"
apt-config dump | grep -iE '^Acquire::https?::Proxy' >"$system/etc/apt/apt.conf.d/proxy" || true
# No package may start a service, which would be on this machine's network.
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$system/usr/sbin/policy-rc.d"
mkdir "$system/lockstep" "$system/old"
git ls-files -z | tar --null --files-from - --create | tar --extract --directory "$system/lockstep"

# pivot_root, because after a chroot the kernel refuses the namespaces that the tests make. The mounts and all processes
# end with these namespaces.
# shellcheck disable=SC2016 # the inner shell expands it
unshare --mount --pid --fork --kill-child env -i PATH=/usr/sbin:/usr/bin HOME=/root bash -euc '
  mount --bind "$1" "$1"
  cd "$1"
  mount -t proc proc proc
  mount --rbind /dev dev
  mount --rbind /sys sys
  pivot_root . old
  cd /lockstep
  umount --lazy /old
  examples/run
  tests/run
  test ! -e /usr/sbin/sshd' - "$system"
