#!/bin/sh
# Installs the committed tree as users do, in the release profile and away from the checkout, and runs the main job each time.
#
#     tests/install.sh [WAY]...
#
#     wheel      a wheel that is built once and then installed with no Rust on the PATH. It also runs the demo
#     pip        pip install git+file://…
#     cargo      cargo install --locked --git file://…
#     package    cargo install from the archive that a registry would get
#
# The default is all four. They share CARGO_TARGET_DIR, so the dependencies are built once.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$work/target}")
export CARGO_TARGET_DIR LDEDE_PATCH_CACHE="$work/cache"
[ $# -gt 0 ] || set -- wheel pip cargo package
cd "$work"

install() {
    case $1 in
    wheel)
        python3 -m venv builder
        builder/bin/pip wheel --quiet --no-deps --wheel-dir wheels ./clone
        python3 -m venv wheel
        PATH=/usr/bin:/bin wheel/bin/pip install --quiet wheels/*-abi3-*.whl
        ;;
    pip)
        python3 -m venv pip
        pip/bin/pip install --quiet "git+file://$work/clone"
        ;;
    cargo)
        cargo install --locked --git "file://$work/clone" --root cargo ldede-patch
        ;;
    package)
        cargo package --locked --no-verify --workspace --exclude ldede-patch-python --manifest-path clone/Cargo.toml \
            --target-dir packed
        mkdir unpacked
        # The other crates' archives stand in for the registry.
        echo '[patch.crates-io]' >unpacked/registry.toml
        for archive in packed/package/*.crate; do
            if [ "$(wc -c <"$archive")" -gt 10000000 ]; then
                echo "$archive is over the 10 MB that a registry accepts" >&2
                exit 1
            fi
            tar -xzf "$archive" -C unpacked
            folder=$(basename "$archive" .crate)
            [ "${folder%-*}" = ldede-patch ] ||
                echo "${folder%-*}.path = '$work/unpacked/$folder'" >>unpacked/registry.toml
        done
        cargo install --config "$work/unpacked/registry.toml" --path unpacked/ldede-patch-* --root package
        ;;
    *)
        echo "a way is wheel, pip, cargo or package" >&2
        exit 2
        ;;
    esac
}

# On the tiny chat model, in the current folder.
main_job() {
    grep -v health requests.csv >phones.csv
    ssh-keygen -q -t ed25519 -N '' -f key
    echo "dpo@example.com $(cat key.pub)" >signers
    ldede-patch cards phones.csv --corpus tickets.jsonl -o cards.yaml
    ldede-patch scan model cards.yaml && exit 1 || [ $? = 1 ]
    ldede-patch plan model cards.yaml --retain prose.txt --max-kl 0.5
    ldede-patch sign --key key
    ldede-patch apply model --signers signers --require-passed
    ldede-patch audit model --signers signers -o report.html
    if [ -x ../bin/python ]; then
        python -c 'import ldede_patch; assert ldede_patch.scan("model", past="cards.yaml").counts == {"not_extracted": 2}'
    fi
    ldede-patch rollback model
    cmp model/model.safetensors "$checkout/tests/fixtures/chat/model/model.safetensors"
}

for way; do
    git clone --quiet "$checkout" clone
    install "$way"
    # What was installed must need nothing that it was built from.
    rm -rf clone packed unpacked builder
    cp -r "$checkout/tests/fixtures/chat" "$way/job"
    cp "$checkout/tests/fixtures/models/prose.txt" "$way/job"
    (
        cd "$way/job"
        PATH="$work/$way/bin:/usr/bin:/bin"
        main_job
        [ "$way" != wheel ] || ldede-patch demo demo
    )
    echo "$way: installed, and the main job ran"
done
