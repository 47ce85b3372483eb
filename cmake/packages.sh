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

# require_packages PACKAGE... names those that are missing and installs them. It writes only to standard error.
require_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt, so nothing is checked or installed. The build needs what Debian calls: $*" >&2
    return 0
  fi

  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Abbrev}' "$package" 2>/dev/null) == *[ih]i* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Missing packages: ${missing[*]}" >&2

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null || ! sudo true; then
      echo "Installing them needs root or sudo. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi

  # One broken third-party source fails the update, though the packages may well be there.
  "${apt[@]}" update >&2 </dev/null || echo "apt-get update failed; trying the package lists at hand." >&2
  if ! "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 </dev/null; then
    echo "apt-get could not install: ${missing[*]}" >&2
    return 1
  fi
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
