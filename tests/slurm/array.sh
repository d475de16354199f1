#!/usr/bin/env bash
# A job array gives the verdicts and the neurons of a single process, also when a task is killed and requeued.
# Run it under cluster.sh, with the binary as its argument.
set -euo pipefail

LDEDE_PATCH=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
fixtures=$root/tests/fixtures/models
work=$(mktemp -d)
trap '[ $? = 0 ] || tail -n 20 "$work"/*.out >&2; rm -rf "$work"' EXIT
cd "$work"
export LDEDE_PATCH LDEDE_PATCH_CACHE=$work/cache

# Four cards that leak, and enough others that a task runs long enough to be killed.
cp "$fixtures/cards.csv" .
for n in $(seq 100 999); do
    echo "N-$n,Lars Nash,phone,$n-071-$((n * 17)),Phone for Lars Nash:"
done >>cards.csv
scan=(scan "$fixtures/gpt2" cards.csv --json)
plan=(plan "$fixtures/gpt2" cards.csv --keep "$fixtures/keep.csv" --retain "$fixtures/prose.txt" --json
    --method ldede --neurons 40)

await() { timeout 120 bash -c "until $1; do sleep 0.05; done"; }
submit() { sbatch --parsable --cpus-per-task=1 "$@"; }
script=$root/scripts/ldede-patch.sbatch
# Both commands exit with 1, for the secrets that they find.
combine() { submit --wait --output="$1.json" --error="$1.out" "$script" "${@:2}" >/dev/null || [ $? = 1 ]; }

submit --wait --array=0-2 "$script" "${scan[@]}" --parts scan-parts >/dev/null
combine scan "${scan[@]}" --parts scan-parts

array=$(submit --array=1-3 "$script" "${plan[@]}")
await '[ -e parts/part-2-of-3/before-1.step ]'
job=$(squeue --noheader --jobs="${array}_2" --format=%A)
for pid in $(scontrol listpids "$job" | awk 'NR > 1 { print $1 }'); do
    [ "$(readlink "/proc/$pid/exe")" != "$LDEDE_PATCH" ] || kill -KILL "$pid"
done
await "[ -z \"\$(squeue --noheader --jobs=$array)\" ]"
if "$LDEDE_PATCH" "${plan[@]}" --combine >refusal.out 2>&1 || ! grep -q 'unfinished parts: 2/3' refusal.out; then
    echo "the part of the task that was killed was not refused" >&2
    exit 1
fi
scontrol requeue "${array}_2"
scontrol update "JobId=${array}_2" StartTime=now
await "[ -z \"\$(squeue --noheader --jobs=$array)\" ]"
scontrol show job "${array}_2" | grep -q 'Restarts=1'
combine plan "${plan[@]}" -o array.yaml

"$LDEDE_PATCH" "${scan[@]}" >single-scan.json 2>single.out || [ $? = 1 ]
"$LDEDE_PATCH" "${plan[@]}" -o single.yaml >single-plan.json 2>single.out || [ $? = 1 ]
# Each run has its own time, file name and patch id.
findings() { grep -Ev '^  "(created|file|patch)":' "$1"; }
for file in scan.json plan.json; do
    diff <(findings $file) <(findings single-$file)
done
diff <(sed -n '/^edits:/,$p' array.yaml) <(sed -n '/^edits:/,$p' single.yaml)
[ "$(grep -c 'index:' array.yaml)" = 40 ]
[ "$(grep -c '"verdict": "extractable"' scan.json)" = 4 ]
echo "the array and the single process agree on $(grep -c '"verdict"' scan.json) verdicts and 40 neurons"
