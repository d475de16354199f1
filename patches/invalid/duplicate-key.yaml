# exit 2: duplicate key
format: ldede-patch/1
id: f469802a31447f90d6a033d43f18db7e
model: {name: sample, before: 'sha256:38d1d7c1c75dde564a843c3ac64e62b17306b2f40c02d2ed8223a86744f3a1b3',
  after: 'sha256:462230c086bd003ce423de0eb3f1324b440106f8c673bedaaf7664e8b49da757'}
edits:
- tensor: h.1.mlp.c_proj.weight
  dtype: F32
  shape: [6, 4]
  before: sha256:c1ad9671621ff5c2cddc6c09f3994ab56fa3c9c1c120e683defc455a17502774
  after: sha256:8ed6f98201f3e00b2f1ab9bc98ac290ac5ab75386e1e03de34e6dae0781c86d7
  scale:
    axis: 0
    axis: 1
    neurons:
    - {index: 1, factor: 0.0}
    - {index: 4, factor: 0.5}
