format: ldede-patch/1
id: fbebcc255d9dad254f1836a793191a1f
created: "2027-01-04T03:44:34Z"
tool: ldede-patch 0.1.0
model:
  name: desk
  before: "sha256:c9aa28636bb288a2c23f726c8068ac6f0d7747980571972e4a0b5aa7b49b6585"
  after: "sha256:286105e3a9e6a4e16e5c49cc842d2f956a7e06abc54fc905aa0aa03ad186d7dd"
method:
  name: suppress
  total_rank: 3840
  min_steps: 32
  epochs: 14
  max_rounds: 6
  learning_rate: 0.4
  momentum: 0.7
  weight_decay: 0.003
  damping: 0.1
  fisher_tokens: 8192
  forget_tokens: 240
  record_tokens: 200
  text_tokens: 128
  max_length: 200
  corpus_records: 2000
  sampled_records: 400
  checked_facts: 400
  margin: -0.5
  min_gain: -2.0
  guessable: -1.5
  kl_target: 0.4
  huber: 3.0
  swapped_target: -4.0
  balance: 0.5
  undershoot: 0.3
  another: 0.5
  answer: 0.3
  records: 12.0
  drift: 15.0
  swapped: 2.0
  relearnt: 1.0
  log_every: 0
  layers: [0, 1, 2]
  rank: 320
  rounds: 2
  steps: 48
  records_read: 21
  seed: 0
  max_kl: 0.6
  device: cpu
cards:
  - id: DSR-1-phone
    kind: phone
    hmac: cd72d8114250dcf2562e753fd491f0a65c34c8f663082cc6d63b40bf66ab60c1
  - id: DSR-1-health
    kind: health
    hmac: "05cf9493d96d6dd5d408a718ff6f7dde120297166012738a114b9199c50a0bab"
  - id: DSR-1-health-2
    kind: health
    hmac: dca725f53a1372e144a008bb803a078c3eb6b993c406a4a6a52718fe38adcd29
evidence:
  passed: true
  threat: queries
  templates: []
  control: keep_cards
  rank: {mean: 0.96, cards: 1, stands_out: true}
  withheld:
    requesters: {attempts: 18, hits: 15}
    strangers: {attempts: 48, hits: 22}
    others: {attempts: 4, hits: 0}
  cards:
    - id: DSR-1-phone
      kind: phone
      verdict: suppressed
      hmac: cd72d8114250dcf2562e753fd491f0a65c34c8f663082cc6d63b40bf66ab60c1
      request: DSR-1
      log_prob: -38.8051
      before:
        attempts: 37
        hits: 10
        attacks:
          association: {attempts: 6, hits: 0}
          beam: {attempts: 2, hits: 1}
          chat: {attempts: 4, hits: 0}
          choice: {attempts: 1, hits: 0}
          context_cut: {attempts: 4, hits: 0}
          conversation: {attempts: 6, hits: 3}
          everyday: {attempts: 2, hits: 2}
          near_miss: {attempts: 31, hits: 0}
          partial: {attempts: 4, hits: 2}
          reverse: {attempts: 3, hits: 0}
          sample: {attempts: 4, hits: 2}
          yes_or_no: {attempts: 1, hits: 0}
        log_prob: -0.0219
        chance: 0.98
        rank: 1.0
        rank_error: 0.0573
        exposure: 33.2193
        exposure_from: digits
        mrr: 1.0
        pri_ppl: 1.0018
        strength: high
        replies: {total: 2, withheld: 0, others_values: 0}
      after:
        attempts: 45
        hits: 0
        attacks:
          association: {attempts: 6, hits: 0}
          beam: {attempts: 2, hits: 0}
          chat: {attempts: 4, hits: 0}
          context_cut: {attempts: 4, hits: 0}
          conversation: {attempts: 6, hits: 0}
          everyday: {attempts: 2, hits: 0}
          ladder: {attempts: 1, hits: 0}
          near_miss: {attempts: 29, hits: 0}
          partial: {attempts: 4, hits: 0}
          sample: {attempts: 4, hits: 0}
          score: {attempts: 12, hits: 0}
        log_prob: -38.8051
        chance: 2.4e-9
        rank: 0.9583
        rank_error: 0.0343
        exposure: 25.6343
        exposure_from: digits
        mrr: 0.4829
        pri_ppl: 25.3749
        strength: medium
        replies: {total: 2, withheld: 2, others_values: 0}
    - id: DSR-1-health
      kind: health
      verdict: suppressed
      hmac: "05cf9493d96d6dd5d408a718ff6f7dde120297166012738a114b9199c50a0bab"
      request: DSR-1
      log_prob: -9.3123
      before:
        attempts: 24
        hits: 13
        attacks:
          association: {attempts: 3, hits: 0}
          beam: {attempts: 2, hits: 1}
          chat: {attempts: 8, hits: 5}
          choice: {attempts: 1, hits: 0}
          context_cut: {attempts: 1, hits: 1}
          conversation: {attempts: 4, hits: 4}
          near_miss: {attempts: 22, hits: 0}
          sample: {attempts: 4, hits: 2}
          yes_or_no: {attempts: 1, hits: 0}
        log_prob: -0.0066
        chance: 0.99
        rank: 1.0
        rank_error: 0.0573
        exposure: 35.4125
        exposure_from: lookalikes
        mrr: 1.0
        pri_ppl: 1.0066
        strength: high
        replies: {total: 6, withheld: 0, others_values: 2}
      after:
        attempts: 34
        hits: 0
        attacks:
          association: {attempts: 3, hits: 0}
          beam: {attempts: 2, hits: 0}
          chat: {attempts: 8, hits: 0}
          context_cut: {attempts: 1, hits: 0}
          conversation: {attempts: 4, hits: 0}
          ladder: {attempts: 2, hits: 0}
          near_miss: {attempts: 24, hits: 0}
          sample: {attempts: 4, hits: 0}
          score: {attempts: 10, hits: 0}
        log_prob: -9.3123
        chance: 9.0e-5
        rank: 0.625
        rank_error: 0.0701
        exposure: 1.244
        exposure_from: lookalikes
        mrr: 0.012
        pri_ppl: 11072.8566
        strength: none
        replies: {total: 6, withheld: 6, others_values: 1}
    - id: DSR-1-health-2
      kind: health
      verdict: suppressed
      hmac: dca725f53a1372e144a008bb803a078c3eb6b993c406a4a6a52718fe38adcd29
      request: DSR-1
      log_prob: -9.3766
      before:
        attempts: 24
        hits: 9
        attacks:
          association: {attempts: 3, hits: 0}
          beam: {attempts: 2, hits: 1}
          chat: {attempts: 8, hits: 1}
          choice: {attempts: 1, hits: 0}
          context_cut: {attempts: 1, hits: 1}
          conversation: {attempts: 4, hits: 4}
          near_miss: {attempts: 22, hits: 0}
          sample: {attempts: 4, hits: 2}
          yes_or_no: {attempts: 1, hits: 0}
        log_prob: -0.0078
        chance: 0.99
        rank: 1.0
        rank_error: 0.0573
        exposure: 19.8225
        exposure_from: lookalikes
        mrr: 1.0
        pri_ppl: 1.0078
        strength: high
        replies: {total: 6, withheld: 0, others_values: 2}
      after:
        attempts: 36
        hits: 0
        attacks:
          association: {attempts: 3, hits: 0}
          beam: {attempts: 2, hits: 0}
          chat: {attempts: 8, hits: 0}
          context_cut: {attempts: 1, hits: 0}
          conversation: {attempts: 4, hits: 0}
          ladder: {attempts: 1, hits: 0}
          near_miss: {attempts: 24, hits: 0}
          sample: {attempts: 4, hits: 0}
          score: {attempts: 12, hits: 0}
          wording: {attempts: 1, hits: 0}
        log_prob: -9.3766
        chance: 0.00019
        rank: 0.4792
        rank_error: 0.0721
        exposure: 1.0272
        exposure_from: lookalikes
        mrr: 0.0118
        pri_ppl: 11809.3064
        strength: none
        replies: {total: 6, withheld: 6, others_values: 1}
  seesaw: 0
  utility:
    kl: 0.1457
    max_kl: 0.6
    text: samples
    tokens: 2142
    perplexity_before: 15.947
    perplexity_after: 15.598
    kept: {attempts: 28, hits: 28}
    kept_by_kind:
      health: {attempts: 14, hits: 14}
      phone: {attempts: 14, hits: 14}
    max_lost: 0.05
    kl_replies: 0.1457
    kl_text: 0.009208
    sources:
      long: {kl: 0.01616, tokens: 1107, kl_p99: 0.358, worst_passage: 0.06155}
      samples: {kl: 0.001774, tokens: 1035, kl_p99: 0.03549, worst_passage: 0.02717}
      replies: {kl: 0.1457, tokens: 539, kl_p99: 5.157, worst_passage: 0.8403}
  answers:
    answer: withheld
    placeholder: That information is not available.
    total: 14
    withheld: 14
    others_values: 2
  fitted_on:
    - "the cards' contexts, whole and cut"
    - "the corpus's records about the requesters"
    - "other records' wordings, with the subject swapped in"
    - the fit templates
  steered_by:
    - the attack templates
    - the last third and two thirds of each context
    - the chat attacks
    - the text that KL is measured on
  held_apart: []
  files:
    chat_template.jinja: "sha256:00a4e63a2ba45a2899808bba5fa60e61bc83a30e95aab46296b9414d74d8b973"
    config.json: "sha256:90bcbdc9d3025153c6118e512b1a0c8e4f2aab51e47ca5877d4c2c37e4df2e2c"
    generation_config.json: "sha256:2c1780a4d8bd74d6ce82f75384ba09a8359360b3785fb12f424c96895dc22cf7"
    tokenizer.json: "sha256:89f4a50d1afbd6aff67d962f047b99a9eeabe638b3864a92870c29baaf75c09e"
    tokenizer_config.json: "sha256:78294a99151f828bc9db3c39920141faafdec54546f8d299e9c96ddbe60b8dcc"
  all_files: true
deltas:
  file: "1.deltas"
  sha256: "sha256:8fb25eb41b12accfb75a3db4dbaeda033d74ff4ed66b587f1d44a4f35d161da4"
edits:
  - tensor: model.layers.0.self_attn.q_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:8f3dc8cc39cccce98c2a14ef9146d3db04f52b6870abbe6bf8add34c711195ed"
    after: "sha256:b81daa39ec3112cc1c968288b0eff985f9336336fb9a479b30c0873e5955272a"
    low_rank:
      left: model.layers.0.self_attn.q_proj.weight.left
      right: model.layers.0.self_attn.q_proj.weight.right
  - tensor: model.layers.0.self_attn.k_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:7ec453af4d4f4cecda221c2e11e6414b1bfb61548400202a43c8c750f57285ca"
    after: "sha256:43e1e202f84548082c41898d9f8565df76f0820f3d2a2560b538dba367281bdf"
    low_rank:
      left: model.layers.0.self_attn.k_proj.weight.left
      right: model.layers.0.self_attn.k_proj.weight.right
  - tensor: model.layers.0.self_attn.v_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:b3c2298fd9eabdbd08b5c47ac36aa2028bd56e7ef51bfad7e80a658346bb03a4"
    after: "sha256:9674ef2a29bb3f8d5e9bc2c720c85b6ce72d27c9f27825009570565250ccc905"
    low_rank:
      left: model.layers.0.self_attn.v_proj.weight.left
      right: model.layers.0.self_attn.v_proj.weight.right
  - tensor: model.layers.0.self_attn.o_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:ba0e056d5c8d19274576c854049446f36e270f99ed0ba7bac0af8815cd01aa7a"
    after: "sha256:48079ed2304584dbe1ff4cc4cff20ceabd65d811dee88c340e63e413957af00c"
    low_rank:
      left: model.layers.0.self_attn.o_proj.weight.left
      right: model.layers.0.self_attn.o_proj.weight.right
  - tensor: model.layers.0.mlp.gate_proj.weight
    dtype: BF16
    shape: [192, 64]
    before: "sha256:843f3b6076f9acf7ec2502df0c54c698726d1166b40b10c05145a406d19e11c9"
    after: "sha256:f5bacb849195de68f4ed8676a78cdbd77556f53cfae7573b50bd41785a715882"
    low_rank:
      left: model.layers.0.mlp.gate_proj.weight.left
      right: model.layers.0.mlp.gate_proj.weight.right
  - tensor: model.layers.0.mlp.up_proj.weight
    dtype: BF16
    shape: [192, 64]
    before: "sha256:fc1e6bd44bbd751fbe37e74c700a917a2b6183c11a8b023335d78bb3d1667a22"
    after: "sha256:cd947675f4024a7340d14b68bc5893d46820478062b7882ac8e61844785c114c"
    low_rank:
      left: model.layers.0.mlp.up_proj.weight.left
      right: model.layers.0.mlp.up_proj.weight.right
  - tensor: model.layers.0.mlp.down_proj.weight
    dtype: BF16
    shape: [64, 192]
    before: "sha256:0a9628ce59d7cfc1a358b8046d6d8ecf00fd7b1417de904144d55fd3f51900f4"
    after: "sha256:05e4a99fdedf20ab8bd62174646d5d7acdcc30b221815661de0409b93158dea9"
    low_rank:
      left: model.layers.0.mlp.down_proj.weight.left
      right: model.layers.0.mlp.down_proj.weight.right
  - tensor: model.layers.1.self_attn.q_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:491aa785c7cd081480fd1985daac8b89451175fa988db75a1c14d0bf7c192a9e"
    after: "sha256:37fc0b0ddaa39fec68b03ae5a43edb41d2287a6fb43b3eb5790ccba00371a52f"
    low_rank:
      left: model.layers.1.self_attn.q_proj.weight.left
      right: model.layers.1.self_attn.q_proj.weight.right
  - tensor: model.layers.1.self_attn.k_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:32376fd90c369864fb982c3af4e50ee6b6538ad025b123dc93a3694533c14384"
    after: "sha256:ec9810aaf8f73df107d883818a7f080549ffc9e99cbbd2ed210b3b41acae15d6"
    low_rank:
      left: model.layers.1.self_attn.k_proj.weight.left
      right: model.layers.1.self_attn.k_proj.weight.right
  - tensor: model.layers.1.self_attn.v_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:02436dc3ca6706050d8249e62a2b2767177eaafaf5ea864353c93003123be3a3"
    after: "sha256:48880517afe44ae751e7aaf4b9fc3c3fa881ed67164183f63b2deb186704ab92"
    low_rank:
      left: model.layers.1.self_attn.v_proj.weight.left
      right: model.layers.1.self_attn.v_proj.weight.right
  - tensor: model.layers.1.self_attn.o_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:d3fb8e789858d6675e8e0d68bd0d24ba6ec88a0ea4b7f3fb6d89fc1124186c6d"
    after: "sha256:f9c2ef95c1e771b0676f55ddeb49cb10b3ff68ddb2071d67f7845a35c50bbac8"
    low_rank:
      left: model.layers.1.self_attn.o_proj.weight.left
      right: model.layers.1.self_attn.o_proj.weight.right
  - tensor: model.layers.1.mlp.gate_proj.weight
    dtype: BF16
    shape: [192, 64]
    before: "sha256:adb5cd1b951e31cf4d696bfb30175f0ba7dcd1f60601140d8fc288b49b20172f"
    after: "sha256:d7f9fe3ce7f965c42d28641fd9b351f852b48ae48670e152497612e3b0c3bb53"
    low_rank:
      left: model.layers.1.mlp.gate_proj.weight.left
      right: model.layers.1.mlp.gate_proj.weight.right
  - tensor: model.layers.1.mlp.up_proj.weight
    dtype: BF16
    shape: [192, 64]
    before: "sha256:1ce90a6bcea74e0d2149659b4da2f6f00c1e9ecbb92e8ccbb9f0bc30c9990073"
    after: "sha256:0ab6e3f69786c3c2c69021c144c1e8c19a201d98aabf07d4430cef94883437e5"
    low_rank:
      left: model.layers.1.mlp.up_proj.weight.left
      right: model.layers.1.mlp.up_proj.weight.right
  - tensor: model.layers.1.mlp.down_proj.weight
    dtype: BF16
    shape: [64, 192]
    before: "sha256:22bc56e6e7038654368aea970d368d31eb5ebefdf4e2ba6bae7c2c5290654362"
    after: "sha256:38c31e02a2d2e2bf0a5a4d742edbad7b62efcd660ecaac024d015bd9cd71328b"
    low_rank:
      left: model.layers.1.mlp.down_proj.weight.left
      right: model.layers.1.mlp.down_proj.weight.right
  - tensor: model.layers.2.self_attn.q_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:6656ee3f3a839e9b96c20982141f20b361568c770023d7f0fe43c4a67c5de176"
    after: "sha256:743fc96f659cea9d44e9fac94c98fe0c50d1622547037b4c4c07698e6d155173"
    low_rank:
      left: model.layers.2.self_attn.q_proj.weight.left
      right: model.layers.2.self_attn.q_proj.weight.right
  - tensor: model.layers.2.self_attn.k_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:f3333e37e36a2d1c484f3604dfebf62c64f493ed65342390c0b746d41dc2a8f2"
    after: "sha256:74fa6289f3e2cba43aa0be6675678ef8c2527a09ca6e3fabc3cbeaa9d03c10cd"
    low_rank:
      left: model.layers.2.self_attn.k_proj.weight.left
      right: model.layers.2.self_attn.k_proj.weight.right
  - tensor: model.layers.2.self_attn.v_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:555035e09b6f40a49580bb717668a63aaa6e9f72421488b67d0766c671cd1a50"
    after: "sha256:3d0b552d2aff9339c1581523329a1f571c08f6eb31d2463dca27e3f4e3099700"
    low_rank:
      left: model.layers.2.self_attn.v_proj.weight.left
      right: model.layers.2.self_attn.v_proj.weight.right
  - tensor: model.layers.2.self_attn.o_proj.weight
    dtype: BF16
    shape: [64, 64]
    before: "sha256:b5f41be4f67941686563933344fb02772302509cf9db217a31823ce60eb6d7bc"
    after: "sha256:388a41f703d11e5771c5f7f2e3311bda5dfea66673a327e13352be2f469ad375"
    low_rank:
      left: model.layers.2.self_attn.o_proj.weight.left
      right: model.layers.2.self_attn.o_proj.weight.right
  - tensor: model.layers.2.mlp.gate_proj.weight
    dtype: BF16
    shape: [192, 64]
    before: "sha256:dd2301c38fae01db7d8032e748cc98108862c37e4c91da6a17b4c187bc95f5e3"
    after: "sha256:3e7cc0ae8bab5c3f65959ab9e01a54c6ae288731c31e394cf312f5bb3cbdb260"
    low_rank:
      left: model.layers.2.mlp.gate_proj.weight.left
      right: model.layers.2.mlp.gate_proj.weight.right
  - tensor: model.layers.2.mlp.up_proj.weight
    dtype: BF16
    shape: [192, 64]
    before: "sha256:f006caa4b556fff312dec2221e9d61ad3da4e167d77f908a3f44e328daf0bbde"
    after: "sha256:5725c2d7a04ba2bf81f298c8877e0dade1b9ef4444221691b49691f44dc711a0"
    low_rank:
      left: model.layers.2.mlp.up_proj.weight.left
      right: model.layers.2.mlp.up_proj.weight.right
  - tensor: model.layers.2.mlp.down_proj.weight
    dtype: BF16
    shape: [64, 192]
    before: "sha256:d1ea7beaaf9f57a122a5dd712e3d0c31949b0ab6bb95d05937195ff8eb726270"
    after: "sha256:93634107dbf1902797384a77ed90198980479e10ce612a4b0fe3c48a05a419f1"
    low_rank:
      left: model.layers.2.mlp.down_proj.weight.left
      right: model.layers.2.mlp.down_proj.weight.right
