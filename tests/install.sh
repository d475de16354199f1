#!/bin/sh
# Installs the committed tree as users do, away from the checkout, and runs the demo each time:
# once from `cargo package`'s archive, and once with `cargo install --git` from a local URL.
#
# Arguments go to `cargo install`. With CARGO_TARGET_DIR set to a folder that `cargo build` has
# used, `--debug` reuses its dependencies.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$work/target}")
export CARGO_TARGET_DIR LDEDE_PATCH_CACHE="$work/cache"
cd "$work"

git clone --quiet "$checkout" clone
cargo package --locked --no-verify --manifest-path clone/Cargo.toml --target-dir packed
archive=$(echo packed/package/*.crate)
if [ "$(wc -c <"$archive")" -gt 10000000 ]; then
    echo "$archive is over the 10 MB that a registry accepts" >&2
    exit 1
fi
mkdir unpacked
tar -xzf "$archive" -C unpacked --strip-components 1

cargo install --locked --path unpacked --root from-package "$@"
cargo install --locked --git "file://$work/clone" --root from-git "$@" ldede-patch
# The binaries must need nothing that they were built from.
rm -rf clone packed unpacked

for root in from-package from-git; do
    (cd "$root" && PATH="$PWD/bin:$PATH" ldede-patch demo)
    echo "$root: installed, and the demo ran"
done
