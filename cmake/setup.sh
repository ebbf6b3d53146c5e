# shellcheck shell=bash
# The half of ./dev that installs what is missing. It expects $root and $cache to be set, and
# installs Python's packages into $environment.

conda_prefix=$cache/conda

say() { printf 'dev: %s\n' "$*" >&2; }
fail() {
  say "$@"
  exit 3
}

# need_space FOLDER GIB PURPOSE
need_space() {
  local free_gib
  free_gib=$(df -Pk "$1" | awk 'NR == 2 { print int($4 / 1048576) }')
  ((free_gib >= $2)) || fail "$3 needs $2 GiB free in $1, and there is $free_gib GiB"
}

# Each row: what proves that it is there, its Debian package, its conda-forge package.
build_libraries=(
  'command:c++ g++ cxx-compiler'
  'command:pkg-config pkg-config pkg-config'
  'header:nlohmann/json.hpp nlohmann-json3-dev nlohmann_json'
  'header:CLI/CLI.hpp libcli11-dev cli11'
  'header:fmt/format.h libfmt-dev fmt'
  'header:tsl/robin_map.h robin-map-dev tsl_robin_map'
  'header:elfutils/libdwfl.h libdw-dev elfutils'
  'header:curl/curl.h libcurl4-openssl-dev libcurl'
  'header:httplib.h libcpp-httplib-dev cpp-httplib'
  'header:ncurses.h libncurses-dev ncurses'
  'header:utf8proc.h libutf8proc-dev libutf8proc'
  'header:yaml-cpp/yaml.h libyaml-cpp-dev yaml-cpp'
)
engine_libraries=(
  'header:hwy/highway.h libhwy-dev libhwy'
  'header:libunwind.h libunwind-dev libunwind'
)
test_libraries=(
  'header:gmock/gmock.h libgmock-dev gmock'
  'header:rapidcheck.h librapidcheck-dev rapidcheck'
  'header:benchmark/benchmark.h libbenchmark-dev benchmark'
  'command:tmux tmux tmux'
)

is_present() {
  case $1 in
    command:*) command -v "${1#*:}" >/dev/null ;;
    header:*) printf '#if !__has_include(<%s>)\n#error\n#endif\n' "${1#*:}" |
      "${CXX:-c++}" -E -x c++ -I "$conda_prefix/include" - >/dev/null 2>&1 ;;
    file:*) compgen -G "${1#*:}" >/dev/null ;;
  esac
}

can_use_apt() { command -v apt-get >/dev/null && { ((EUID == 0)) || sudo -n true 2>/dev/null; }; }

apt_install() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo -n)
  say "installing with apt: $*"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

conda_tool() { command -v micromamba || command -v conda; }

# conda_install PREFIX PACKAGE...
conda_install() {
  local verb=create
  [[ ! -d $1/conda-meta ]] || verb=install
  say "installing from conda-forge into $1: ${*:2}"
  "$(conda_tool)" "$verb" -y -q -p "$1" --override-channels -c conda-forge "${@:2}" >&2 ||
    fail "conda-forge could not supply ${*:2}"
}

# need_conda PREFIX PACKAGE...: false where there is nothing to install them with.
need_conda() {
  [[ $(cat "$1/.installed" 2>/dev/null) != "${*:2}" ]] || return 0
  conda_tool >/dev/null || return 1
  conda_install "$@"
  echo "${*:2}" >"$1/.installed"
}

# need_libraries ROW...
need_libraries() {
  local row proof debian_name conda_name debian=() conda=()
  for row; do
    read -r proof debian_name conda_name <<<"$row"
    is_present "$proof" || debian+=("$debian_name") conda+=("$conda_name")
  done
  ((${#debian[@]} > 0)) || return 0
  if can_use_apt; then
    apt_install "${debian[@]}"
  elif conda_tool >/dev/null; then
    conda_install "$conda_prefix" "${conda[@]}"
  else
    say "some libraries are missing, and there is no root, micromamba or conda to install them with"
    say "  Debian or Ubuntu: sudo apt-get install ${debian[*]}"
    fail "  conda-forge: ${conda[*]}"
  fi
}

need_environment() {
  [[ ! -e $environment/.created ]] || return 0
  command -v python3 >/dev/null || fail "python3 (3.10 or later) is missing"
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "python3 is $(python3 -V), and torch needs 3.10 or later"
  if ! python3 -c 'import ensurepip' 2>/dev/null; then
    can_use_apt || fail "Python's venv module is missing; on Debian or Ubuntu it is python3-venv"
    apt_install python3-venv
  fi
  python3 -m venv "$environment"
  touch "$environment/.created"
}

pip_install() {
  # Wheels are unpacked beside the environment, where the free space was checked.
  mkdir -p "$cache/tmp"
  TMPDIR=$cache/tmp "$environment/bin/python" -m pip install --quiet --no-cache-dir \
    --disable-pip-version-check "$@" >&2 ||
    fail "pip could not install $*; run the same command again to resume"
}

packages_of() { echo "$1"/lib/python3*/site-packages; }

# need_torch VERSION
need_torch() {
  need_environment
  [[ ! -e $environment/.has-torch ]] || return 0
  need_space "$cache" 8 "torch $1 (MEMPROF_CACHE moves it)"
  say "downloading torch $1 and its CUDA (about 3 GB) from PyPI into $environment"
  pip_install --no-compile "torch==$1"
  touch "$environment/.has-torch"
}

# need_packages GROUP GIB DESCRIPTION
need_packages() {
  local list=$root/cmake/requirements/$1.txt marks=$environment/.installed pin pins missing=()
  need_environment
  ! cmp -s "$list" "$marks/$1.txt" || return 0
  mkdir -p "$marks"
  mapfile -t pins < <(grep -v '^#' "$list")
  for pin in "${pins[@]}"; do [[ -e $marks/$pin ]] || missing+=("$pin"); done
  need_space "$cache" $((1 + $2 * ${#missing[@]} / ${#pins[@]})) "the set-up (MEMPROF_CACHE moves it)"
  say "downloading $3 from PyPI into $environment"
  for pin in "${missing[@]}"; do
    say "  $pin"
    # Forced, because an interrupted pip can leave a package that looks installed and is not whole.
    pip_install --no-deps --force-reinstall "$pin"
    rm -f "$marks/${pin%%==*}"==*
    touch "$marks/$pin"
  done
  say "  what those depend on"
  pip_install -r "$list"
  cp "$list" "$marks/$1.txt"
}
