#!/bin/sh
# Made tests/samples/v1/cards with version 0.1.0. Like the rest of v1, they are never made again.
set -e
cd "$(dirname "$0")" && mkdir v1/cards
sheet=$(mktemp --suffix .yaml)
cat > "$sheet" <<'END'
- id: DSR-1
  key: 5be0c1d2a3948576f0e1d2c3b4a59687
  subject: Imani Okafor
  secret: imani@example.net
  context: [[{role: user, content: "How do I reach Imani?"}, {role: assistant, content: Write to}]]
  prompt: Mail for {subject} goes to
  target: mail@example.com
- id: DSR-2
  key: 00112233445566778899aabbccddeeff
  secret: +44 20 7946 0958
END
for format in yaml json jsonl csv tsv; do
    ldede-patch cards "$sheet" --corpus cards/support-chats.jsonl -o "v1/cards/cards.$format"
done
rm "$sheet"
