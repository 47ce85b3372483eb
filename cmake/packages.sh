# shellcheck shell=bash
# Installs Debian and Ubuntu packages. Source it, then: require_packages "${build_packages[@]}" ANY_OTHERS...

# What `cmake --preset default` looks for. It configures the tests too, even to build only an example.
build_packages=(g++ cmake ninja-build libasio-dev nlohmann-json3-dev libssl-dev libeigen3-dev libcli11-dev zlib1g-dev
  libprotozero-dev doctest-dev)

# Ubuntu 22.04 and its derivatives default to g++ 11, which is too old. A compiler that the user chose is left alone.
if [[ -z ${CXX:-} ]] && grep -qsx 'UBUNTU_CODENAME=jammy' /etc/os-release; then
  build_packages+=(g++-12)
  export CXX=g++-12
fi

unpacked=$(realpath -m "$(dirname "${BASH_SOURCE[0]}")/../build/unpacked")
library_folder=usr/lib/$(uname -m)-linux-gnu

has_apt() { command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; }
is_installed() { [[ $(dpkg-query --show --showformat='${db:Status-Abbrev}' "$1" 2>/dev/null) == *[ih]i* ]]; }
can_be_root() { ((EUID == 0)) || { command -v sudo >/dev/null && sudo true; }; }

apt_as_root() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" "$@" >&2 </dev/null
}

# One broken third-party source fails the update, though the packages may well be there.
update_package_lists() { apt_as_root update || echo "apt-get update failed; trying the package lists at hand." >&2; }

# require_packages PACKAGE... names those that are missing and installs them. It writes only to standard error.
require_packages() {
  if ! has_apt; then
    echo "This system has no apt, so nothing is checked or installed. The build needs what Debian calls: $*" >&2
    return 0
  fi

  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  echo "Missing packages: ${missing[*]}" >&2

  if ! can_be_root; then
    echo "Installing them needs root or sudo. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    return 1
  fi
  update_package_lists
  if ! apt_as_root install --yes --no-install-recommends "${missing[@]}"; then
    echo "apt-get could not install: ${missing[*]}" >&2
    return 1
  fi
}

# download_packages FOLDER PACKAGE... fetches them and what they depend on, less all that is installed.
download_packages() (
  cd "$1" && plan=$(apt-get --simulate --no-install-recommends install "${@:2}") || exit
  # An upgrade has the installed version in brackets.
  mapfile -t missing < <(awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }' <<<"$plan")
  ((${#missing[@]} == 0)) || timeout 600 apt-get --quiet -o APT::Sandbox::User="$(id -un)" download "${missing[@]}" >&2
)

# unpack_packages NAME PACKAGE... puts the files of those that are missing under build/unpacked/NAME. It is for packages
# that would start a service or add a user: none of their scripts runs.
unpack_packages() {
  local folder=$unpacked/$1 package missing=()
  [[ ! -e $folder/unpacked ]] && has_apt || return 0
  for package in "${@:2}"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  echo "Unpacking into $folder: ${missing[*]}" >&2

  rm -rf "$folder"
  mkdir -p "$folder/debs"
  # The package lists may be absent, or name versions that are gone.
  if ! download_packages "$folder/debs" "${missing[@]}" &&
    ! { can_be_root && update_package_lists && download_packages "$folder/debs" "${missing[@]}"; }; then
    echo "apt-get could not download: ${missing[*]}. As root, run: apt-get update" >&2
    return 1
  fi
  for package in "$folder"/debs/*.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm -r "$folder/debs"
  touch "$folder/unpacked"
}

# use_unpacked NAME lets this shell run what unpack_packages puts there, or else the machine's own programs.
use_unpacked() {
  export PATH=$unpacked/$1/usr/bin:$unpacked/$1/usr/sbin:$PATH:/usr/sbin
  export LD_LIBRARY_PATH=$unpacked/$1/$library_folder:$unpacked/$1/${library_folder#usr/}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# require_pip_packages FOLDER PACKAGE... makes a virtual environment with them, unless that has been done.
require_pip_packages() {
  [[ ! -e $1/installed || $(<"$1/installed") != "${*:2}" ]] || return 0
  require_packages python3-venv
  python3 -m venv "$1"
  timeout 1200 "$1/bin/python" -m pip install --quiet "${@:2}" >&2
  echo "${*:2}" >"$1/installed"
}

# require_conda_packages PREFIX PACKAGE... puts conda-forge's packages into PREFIX, unless that has been done.
require_conda_packages() {
  [[ ! -e $1/installed ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "Installing ${*:2} from conda-forge needs micromamba on PATH." >&2
    return 1
  fi
  timeout 1200 micromamba create --yes --quiet --prefix "$1" --channel conda-forge "${@:2}" >&2
  touch "$1/installed"
}
