#!/bin/sh
# Made tests/samples/v2/chat: what `cards` and `plan` write for the tiny chat model, with the fields that version 1's
# samples lack. Like the rest of v2, they are never made again.
set -e
cd "$(dirname "$0")" && mkdir v2/chat
out=$PWD/v2/chat
work=$(mktemp -d)
cp -r ../fixtures/chat/. ../fixtures/models/prose.txt "$work" && cd "$work"
printf 'id,subject,phone,received\nDSR-1,Ann Birch,594-097-6890,2026-05-04\n' > sheet.csv
ldede-patch cards sheet.csv --corpus tickets.jsonl -o cards.yaml --keep keep.yaml --search-record search.json
ldede-patch plan model cards.yaml --keep keep.yaml --retain prose.txt --max-kl 0.5
cp cards.yaml search.json patch.yaml patch.deltas "$out"
rm -r "$work"
