# Commands in this folder take their arguments from here. Those on the command line win.
# This file is safe to commit. The sheet, the corpus and ldede-private/ are not. Back that folder up.
format: ldede-project/1

# The fine-tune. It is never changed.
model: desk

# What it was fine-tuned from. Without this, fewer attacks can be made.
# base: org/name

# What it was trained on, unscrubbed.
corpus: tickets.jsonl

# Add each new request to a sheet, with an id that is never used twice.
requests: requests.csv

# System prompts that it is served with.
# system: system.txt

# Who may approve a patch.
signers: signers

# Where `apply` keeps the patched model.
out: served

# If the weights will be published.
# threat: weights
max_kl: 0.6
