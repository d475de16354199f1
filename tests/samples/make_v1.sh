#!/bin/sh
# Made tests/samples/v1 with version 0.1.0. Those files stand for what users hold, so they are never
# made again: a new format gets a new folder.
set -e
here=$(cd "$(dirname "$0")" && pwd)
mkdir /tmp/ldede-sample && cd /tmp/ldede-sample && mkdir model "$here/v1"
cp "$here/../../patches/model.safetensors" model/
cp "$here/../../patches/valid/with-evidence.yaml" patch.yaml
cp "$here/../../patches/valid/up.deltas" .
ssh-keygen -q -t ed25519 -N '' -C '' -f key
echo "dpo@example.com $(cut -d' ' -f1,2 key.pub)" > allowed_signers
ssh-keygen -Y sign -n ldede-patch -f key patch.yaml
ldede-patch apply model --quick --who ada
ldede-patch rollback model --who ada --reason 'not yet approved'
ldede-patch apply model --signers allowed_signers --key key --who ada --undo patch.undo
cp patch.yaml patch.yaml.sig up.deltas patch.undo allowed_signers "$here/v1/"
cp model/model.safetensors model/.ldede/model.safetensors/ledger "$here/v1/"
rm -r /tmp/ldede-sample
