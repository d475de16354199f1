import hashlib
import json
import os
import sys

entry = sys.argv[1]
shards = {entry}
if entry.endswith(".json"):
    with open(entry, "rb") as index:
        shards = set(map(os.path.normpath, json.load(index)["weight_map"].values()))
lines = {}
for shard in shards:
    with open(shard, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            start, end = tensor["data_offsets"]
            file.seek(8 + size + start)
            digest = hashlib.sha256()
            for at in range(start, end, 1 << 24):
                digest.update(file.read(min(1 << 24, end - at)))
            shape = ",".join(map(str, tensor["shape"]))
            line = f"{name}\t{tensor['dtype']}\t{shape}\t{digest.hexdigest()}\n"
            lines[name.encode()] = line.encode()
print("sha256:" + hashlib.sha256(b"".join(lines[n] for n in sorted(lines))).hexdigest())
