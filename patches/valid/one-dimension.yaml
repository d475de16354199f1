format: ldede-patch/1
id: c1bec1733890735ec3cdda9f51f584bd
model: {name: sample, before: 'sha256:38d1d7c1c75dde564a843c3ac64e62b17306b2f40c02d2ed8223a86744f3a1b3',
  after: 'sha256:c501789bd49cd9a25d8b6c988966980eea1f3f251a987dc1492ea40a6edc3d07'}
edits:
- tensor: h.1.ln_2.bias
  dtype: F32
  shape: [4]
  before: sha256:1516afc319ac2babac4c6e1ffc395b0f956da043e042e9b0ff5dab2718f6744d
  after: sha256:e33b8a2a6d22434633131b2f54ef612d1fb389d0ee1bb2755f2e93b5782fd804
  scale:
    axis: 1
    neurons:
    - {index: 2, factor: 0.1}
