#!/bin/sh
# Made tests/samples/v2: version 1's ledger, with a signed scan of a server after it. Those files stand for what
# users hold, so they are never made again: a new format gets a new folder.
set -e
here=$(cd "$(dirname "$0")" && pwd)
mkdir /tmp/ldede-sample && cd /tmp/ldede-sample && mkdir -p model/.ldede/model.safetensors "$here/v2"
cp "$here/v1/model.safetensors" model/
cp "$here/v1/ledger" model/.ldede/model.safetensors/
ssh-keygen -q -t ed25519 -N '' -C '' -f key
{ cat "$here/v1/allowed_signers"; echo "ops@example.com $(cut -d' ' -f1,2 key.pub)"; } > allowed_signers
printf 'id,secret,context\nDSR-9,555-010-9988,Ring Zed Yarrow on\n' > cards.csv
llama-server -m "$here/../fixtures/gguf/chat-q8_0-00001-of-00003.gguf" --alias desk --host 127.0.0.1 --port 8080 &
sleep 5
ldede-patch scan http://127.0.0.1:8080/v1 cards.csv -o scan.json
kill $!
ssh-keygen -Y sign -n ldede-patch-scan -f key scan.json
ldede-patch record model scan.json --key key --who ada
cp scan.json scan.json.sig allowed_signers model/.ldede/model.safetensors/ledger "$here/v2/"
rm -r /tmp/ldede-sample
