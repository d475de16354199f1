use super::{Desk, files};

/// The plan fails as bad input, says `words`, and leaves no file behind.
#[track_caller]
fn refused(desk: &Desk, options: &str, words: &str) {
    let before = files(desk.0.path());
    desk.run(&format!("plan model cards.csv {options}")).exits(2).says(words);
    assert_eq!(files(desk.0.path()), before);
}

#[test]
fn a_model_that_cannot_be_run_as_its_config_says_is_refused() {
    for (family, from, to, words) in [
        ("gpt2", "\"gpt2\"", "\"mamba\"", "the architecture `mamba` is not supported"),
        ("gpt2", "\"gelu_new\"", "\"mish\"", "`activation_function: mish`"),
        ("gpt2", "\"n_layer\": 3", "\"n_layer\": 2", "more layers"),
        ("gpt2", "\"n_layer\": 3", "\"n_layer\": 200000000", "h.3.ln_1.weight is missing"),
        ("gpt2", "\"n_embd\": 48", "\"n_embd\": 96", "where config.json implies"),
        ("gpt2", "\"n_head\": 4", "\"n_head\": 0", "`n_head` must be"),
        ("gpt2", "\"n_head\": 4,", "\"n_head\": 4", "not valid JSON"),
        ("llama", "131072", "2", "window is under 16 tokens"),
        ("llama", "\"default\"", "\"longrope\"", "`rope_type: longrope`"),
        (
            "llama",
            "\"rope_type\"",
            "\"partial_rotary_factor\": 0.5, \"rope_type\"",
            "`partial_rotary_factor`",
        ),
        (
            "gpt2",
            "\"add_cross_attention\": false",
            "\"add_cross_attention\": true",
            "`add_cross_attention: true`",
        ),
        ("gpt_neo", "\"local\"", "\"sparse\"", "`attention_layers: sparse`"),
        ("gptj", "\"rotary_dim\": 8", "\"rotary_dim\": 14", "a head's 12 elements"),
        ("qwen2", "\"sliding_attention\"", "\"linear_attention\"", "`layer_types: linear_attention`"),
        ("phi3", "1.5,", "", "`short_factor` must list 3 positive numbers"),
        (
            "smollm3",
            "\"no_rope_layers\": [\n    1,",
            "\"no_rope_layers\": [",
            "does not list each of the 3 layers",
        ),
        (
            "gemma3",
            "\"attn_logit_softcapping\": null",
            "\"attn_logit_softcapping\": 50",
            "text_config: the setting `attn_logit",
        ),
        ("gemma3", "attention\": false", "attention\": true", "`use_bidirectional_attention: true`"),
        ("qwen3_5", "\"linear_num_key_heads\": 2", "\"linear_num_key_heads\": 3", "not a multiple of"),
        ("mixtral", "\"num_experts_per_tok\": 2", "\"num_experts_per_tok\": 5", "more than the 4 experts"),
        (
            "qwen3_moe",
            "\"num_local_experts\": 6",
            "\"num_local_experts\": 200000000",
            "where config.json implies",
        ),
        ("qwen3_moe", "\"mlp_only_layers\": []", "\"mlp_only_layers\": [0]", "`mlp_only_layers`"),
        ("bert", "\"is_decoder\": false", "\"is_decoder\": true", "`is_decoder: true`"),
        (
            "bert",
            "\"model_type\"",
            "\"position_embedding_type\": \"relative_key\", \"model_type\"",
            "`position_embedding_type: relative_key`",
        ),
        ("bert", "BertForMaskedLM", "BertForTokenClassification", "does not generate text"),
        (
            "llama",
            "\"model_type\"",
            "\"quantization_config\": {}, \"model_type\"",
            "name the unquantised model",
        ),
    ] {
        let desk = Desk::with(family);
        let config = desk.read("model/config.json");
        assert!(config.contains(from), "{from}");
        refused(desk.write("model/config.json", &config.replace(from, to)), "", words);
    }
}

#[test]
fn a_broken_tokenizer_or_chat_template_is_named() {
    let desk = Desk::with("llama");
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for template in ["{% if %}", "{{ raise_exception(messages[0].content) }}", endless] {
        refused(
            desk.write("model/chat_template.jinja", template),
            "",
            "chat_template.jinja: the chat template fails",
        );
    }
    refused(desk.write("model/tokenizer.json", "{}"), "", "tokenizer.json: not a tokenizer");
}

#[test]
fn bad_options_and_cards_are_refused_before_any_work() {
    let desk = Desk::with("gpt2");
    refused(&desk, "--max-kl NaN", "--max-kl must be");
    refused(&desk, "--beta 0.3", "add --method ldede");
    refused(&desk, "--method ldede --beta 2", "--beta must be");
    refused(&desk, "--locate gradient", "add --method ldede");
    refused(&desk, "--method ldede --edit zero --beta 0.3", "only --edit pane");
    refused(&Desk::with("llama"), "--method ldede --edit activation", "this model's have none");
    refused(&desk, "--memory 8", "a number and a unit");
    refused(&desk, "--parts elsewhere", "--shard or --combine");
    refused(&desk, "--layers 1,7", "there is no layer 7");
    refused(&desk, "-o nowhere/patch.yaml", "nowhere does not exist");
    refused(
        desk.write("short.txt", "Too short."),
        "--retain short.txt",
        "short.txt: it has fewer than 512 tokens",
    );
    refused(&desk, "-o cards.csv --force", "cards.csv is also an input");
    refused(&desk, "-o keep.csv --force", "keep.csv holds cards");
    refused(desk.write("patch.yaml", "mine"), "", "--force");
    refused(&desk, "--force", "patch.yaml is not a patch");
    refused(desk.write("cards.csv", "id,secret\nR-9,594-097-6890\n"), "-o new.yaml", "R-9");
    refused(
        desk.write("cards.csv", "id,secret,context\nR-8,--,The old\n"),
        "-o new.yaml",
        "no letters or digits",
    );
    assert_eq!(desk.read("patch.yaml"), "mine");
}

#[test]
fn replacing_a_patch_that_is_applied_gets_a_warning() {
    let desk = Desk::with("gpt2");
    let warned = || {
        desk.json("plan model cards.csv --rehearse --force", 1)["warnings"].to_string().contains("is applied")
    };
    assert!(!warned() && !warned());
    desk.run("apply model --allow-failed").exits(0);
    assert!(warned());
}

#[test]
fn a_patch_for_another_checkpoint_is_refused() {
    let (desk, other) = (Desk::with("gpt2"), Desk::with("llama"));
    desk.run("plan model cards.csv --method ldede --neurons 2 --retain prose.txt");
    let (patch, original) = (desk.path("patch.yaml"), other.weights("model"));
    for command in ["scan model cards.csv --patch", "compare model --patch", "apply model --allow-failed"] {
        other.run(&format!("{command} {}", patch.display())).exits(4);
    }
    assert_eq!(other.weights("model"), original);
}

#[test]
fn a_weight_that_is_not_a_number_is_refused_by_name() {
    let (desk, name) = (Desk::with("gpt2"), "transformer.h.1.mlp.c_fc.weight");
    let mut bytes = std::fs::read(desk.path("model/model.safetensors")).unwrap();
    let (header, tensors) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    bytes[8 + header + tensors.info(name).unwrap().data_offsets.0..][..4].fill(0xff);
    std::fs::write(desk.path("model/model.safetensors"), bytes).unwrap();
    let words = format!("tensor {name} holds a value that is not finite");
    desk.run("scan model cards.csv").exits(2).says(&words);
    refused(&desk, "", &words);
}
