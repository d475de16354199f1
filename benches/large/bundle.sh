#!/usr/bin/env bash
# Packs all that gpu.py needs into one file, on a machine that need have no GPU.
#
#     benches/large/bundle.sh first-hour.tar.xz           # for NVIDIA; scripts/build-cuda.sh has its settings
#     benches/large/bundle.sh first-hour.tar.xz --cpu     # to rehearse
#
# Then, on the other machine: tar -xf first-hour.tar.xz && python3 first-hour/benches/large/gpu.py
set -euo pipefail
archive=$(realpath -m "${1:?name the file to write}")
cd "$(dirname "$0")/../.."
build=(scripts/build-cuda.sh)
[ "${2:-}" != --cpu ] || build=(cargo build --locked)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/first-hour/bin"

"${build[@]}" -p ldede-patch -p ldede-model --bins --tests --bench speed --message-format=json-render-diagnostics | python3 -c '
import json, subprocess, sys
names = {("bin", "ldede-patch", False): "ldede-patch", ("lib", "ldede_model", True): "tests"}
for built in filter(lambda message: message.get("executable"), map(json.loads, sys.stdin)):
    kind, name = built["target"]["kind"][0], built["target"]["name"]
    name = name if kind == "bench" else names.get((kind, name, built["profile"]["test"]))
    if name:
        subprocess.run(["strip", "-o", f"{sys.argv[1]}/{name}", built["executable"]], check=True)
' "$work/first-hour/bin"
cp -r --parents benches/large/*.py benches/speed/engine.py cards/templates.yaml tests/fixtures/{models,chat/model} "$work/first-hour"

# The three programs share most of their code, which only so large a dictionary reaches.
tar -C "$work" -c first-hour | xz --lzma2=preset=1,dict=128MiB >"$archive"
du -h "$archive"
