import hashlib
import json
import sys
from pathlib import Path

head, out = None, Path(sys.argv[2])
for n, line in enumerate(Path(sys.argv[1]).read_bytes().splitlines(), 1):
    digest, body, signature = line.split(b"\t")
    entry = json.loads(body)
    assert entry["previous"] == head, f"entry {n} breaks the chain"
    head = "sha256:" + hashlib.sha256(body + b"\t" + signature).hexdigest()
    assert digest.decode() == head, f"entry {n} was altered"
    (out / f"{n}.json").write_bytes(body)
    (out / f"{n}.json.sig").write_text(json.loads(signature) or "")
    patch = entry.get("patch", {})
    (out / f"{n}.yaml").write_bytes(patch.get("text", "").encode())
    for k, armour in enumerate(patch.get("signatures", []), 1):
        (out / f"{n}.yaml.{k}.sig").write_text(armour)
print(head)
