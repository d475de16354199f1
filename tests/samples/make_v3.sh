#!/bin/sh
# Made tests/samples/v3: a project on the tiny chat model after one month, with a decision in its review, and a false hit
# that was overridden. It is finalized, which keeps it small. Like v2, it is never made again.
set -e
export USER=ada
here=$(cd "$(dirname "$0")" && pwd)
mkdir /tmp/ldede-sample && cd /tmp/ldede-sample
cp -r "$here/../fixtures/chat/model" desk && cp "$here/../fixtures/chat/tickets.jsonl" .
printf 'id,name,phone,received\nDSR-1,Ann Birch,594-097-6890,2026-05-04\n' > requests.csv
ssh-keygen -q -t ed25519 -N '' -C '' -f key
echo "ada@example.com $(cut -d' ' -f1,2 key.pub)" > signers
ldede-patch init desk --corpus tickets.jsonl --requests requests.csv --signers signers
echo 'max_kl: 0.6' >> ldede.yaml
ldede-patch status
sed -i '2s/,\(\r\?\)$/,include\1/' ldede-private/review.csv
ldede-patch plan && ldede-patch sign && ldede-patch apply
ldede-patch scan --json |
    jq '.cards[0] |= (.verdict = "regressed" | .before.hits = 1 | .before.attacks.sample = {attempts: 1, hits: 1})' > hit.json
ldede-patch record served hit.json || [ $? = 1 ]
ldede-patch override --card DSR-1-phone --reason 'A lucky guess'
ldede-patch finalize served --yes
rm ldede-private/.gitignore
mkdir "$here/v3" && cp -r ldede.yaml ldede-private requests.csv served signers "$here/v3"
rm -r /tmp/ldede-sample
