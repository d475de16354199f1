format: ldede-patch/1
id: ff7772053abf7d817d6eec229a09e14f
model: {name: sample, before: 'sha256:38d1d7c1c75dde564a843c3ac64e62b17306b2f40c02d2ed8223a86744f3a1b3',
  after: 'sha256:2a72da975e22a9eec2a9bcfe26d441cdefded97d975fb9f29402fb3dfe11360f'}
deltas: {file: up.deltas, sha256: 'sha256:71aee843ddc0ac4d1182b66c343b88fdc0743303ab4c45715629a927c27402f7'}
edits:
- tensor: h.0.mlp.c_fc.weight
  dtype: F16
  shape: [4, 6]
  before: sha256:ec0ece65d9f7b54bc2bcc262d39ea0b10e7e1fc4cb96075484c73bec8d5f62fd
  after: sha256:d8639fddf29c5c8d37a791ee0f4adea8f8db8b9d65c869d2621b3e98f9f921f8
  scale:
    axis: 1
    neurons:
    - {index: 5, factor: -0.3}
  low_rank: {left: up.left, right: up.right}
