# exit 2: beside the patch
format: ldede-patch/1
id: a88346febc36164c78f494112db40f48
model: {name: sample, before: 'sha256:38d1d7c1c75dde564a843c3ac64e62b17306b2f40c02d2ed8223a86744f3a1b3',
  after: 'sha256:19a44277d0fcbbb52896c4a0419ccc6b7ec80a096138831848418047a3eda44b'}
deltas: {file: ../up.deltas, sha256: 'sha256:71aee843ddc0ac4d1182b66c343b88fdc0743303ab4c45715629a927c27402f7'}
edits:
- tensor: h.0.mlp.c_fc.weight
  dtype: F16
  shape: [4, 6]
  before: sha256:ec0ece65d9f7b54bc2bcc262d39ea0b10e7e1fc4cb96075484c73bec8d5f62fd
  after: sha256:47cb7971681aa0b4b3529dffa63024772ca24b096149416d21dda6aafc3544d0
  low_rank: {left: up.left, right: up.right}
