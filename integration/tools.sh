# shellcheck shell=bash
# Where the tools for tests are kept, and how one that is missing is installed. The files in install/ call these.
export VASTFS_TOOLS=${VASTFS_TOOLS:-$HOME/.cache/vastfs-tools}
export PATH=$VASTFS_TOOLS/bin:$VASTFS_TOOLS/python/bin:$PATH
mkdir -p "$VASTFS_TOOLS/bin"

# need_debs PACKAGE...
need_debs() {
  [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]] ||
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"; }
}

# need_conda PACKAGE PROGRAM [NAME]: puts PROGRAM from conda-forge on the path, as NAME if that is given.
need_conda() {
  local prefix=$VASTFS_TOOLS/conda/${1%%[=<>]*} link=$VASTFS_TOOLS/bin/${3:-$2}
  [[ ! -x $link ]] || return 0
  command -v micromamba >/dev/null || { echo "the tests need micromamba, to install $1 from conda-forge" >&2; return 1; }
  [[ -x $prefix/bin/$2 ]] || micromamba create -y -q -p "$prefix" -c conda-forge "$1"
  ln -sf "$prefix/bin/$2" "$link"
}

# need_crate NAME VERSION
need_crate() {
  [[ -x $VASTFS_TOOLS/bin/$1 ]] || cargo install -q "$1" --version "$2" --root "$VASTFS_TOOLS"
}

# need_python PACKAGE...
need_python() {
  [[ -x $VASTFS_TOOLS/python/bin/pip ]] || { need_debs python3-venv && python3 -m venv "$VASTFS_TOOLS/python"; }
  "$VASTFS_TOOLS/python/bin/pip" install -q --disable-pip-version-check "$@"
}
