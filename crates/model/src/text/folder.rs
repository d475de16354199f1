//! The tokenizer in a model's folder, as transformers loads it.

use ldede_apply::checkpoint::Companions;
use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};

use super::chat::ChatTemplate;
use super::tokenizer::{Limits, SpecialTokens, Tokenizer};
use crate::config::Config;
use crate::lm::Masking;

const MAX_TOKENIZER: u64 = 256 * MIB;

impl Tokenizer {
    pub fn load(folder: &Companions, limits: Limits) -> Result<Self> {
        let path = folder.path("tokenizer.json");
        let text = files::read_text(&path, "a tokenizer", MAX_TOKENIZER).map_err(|error| {
            error.hint("transformers writes it: AutoTokenizer.from_pretrained(MODEL).save_pretrained(MODEL)")
        })?;
        let unreadable = |cause| Error::input(format!("not a tokenizer: {cause}")).at(path.display());
        let mut inner = tokenizers::Tokenizer::from_bytes(files::without_bom(&text)).map_err(unreadable)?;
        inner.with_padding(None).with_truncation(None).map_err(unreadable)?;
        let config = Config::read_if_present(&folder.path("config.json"))?;
        let settings = Config::read_if_present(&folder.path("tokenizer_config.json"))?;
        rebuild_llama(&mut inner, &settings, &config).map_err(unreadable)?;
        let probe = inner.encode("a", true).map_err(unreadable)?;
        let added = probe.get_ids().iter().zip(probe.get_special_tokens_mask());
        let opening: Vec<u32> = added.take_while(|&(_, &added)| added == 1).map(|(&id, _)| id).collect();
        // The post-processor would append EOS in some tokenizers, and trim the spaces off offsets in others.
        inner.with_post_processor(None::<tokenizers::PostProcessorWrapper>);

        let generation = Config::read_if_present(&folder.path("generation_config.json"))?;
        let text_side = config.section("text_config").unwrap_or_default();
        let known = |name| {
            let mut ids =
                [&generation, &config, &text_side].iter().find_map(|it| it.tokens(name)).unwrap_or_default();
            ids.retain(|&id| (id as usize) < limits.vocabulary);
            ids
        };
        let mut stops = known("eos_token_id");
        // An adapter's folder has a tokenizer, but no config.
        let own_end = settings
            .get("eos_token")
            .and_then(|token| inner.token_to_id(token.get("content").unwrap_or(token).as_str()?));
        let own_end = own_end.filter(|&id| stops.is_empty() && (id as usize) < limits.vocabulary);
        stops.extend(own_end);
        let masking =
            limits.masked.then(|| masking(&inner, &probe, limits).map_err(|error| error.at(path.display())));
        let masking = masking.transpose()?;
        let boundary = known("bos_token_id").first().or(stops.first()).copied().unwrap_or(0);
        let mut tokenizer = Self::new(inner, SpecialTokens { opening, boundary, stops }, limits);
        (tokenizer.masking, tokenizer.chat) = (masking, ChatTemplate::load(folder, &settings)?);
        if let Some(base) = folder.without_adapter().filter(|_| tokenizer.chat.is_none()) {
            tokenizer.chat =
                ChatTemplate::load(&base, &Config::read_if_present(&base.path("tokenizer_config.json"))?)?;
        }
        Ok(tokenizer)
    }
}

/// transformers does not take a `LlamaTokenizer`'s splitting from `tokenizer.json`. It rebuilds it from the
/// settings, and unless they say `legacy`, text after a special token then gets no leading space.
fn rebuild_llama(
    tokenizer: &mut tokenizers::Tokenizer,
    settings: &Config,
    model: &Config,
) -> tokenizers::Result<()> {
    let word = |config: &Config, name| config.word(name).ok().flatten().unwrap_or_default().to_owned();
    let sentence_pieces =
        matches!(tokenizer.get_model(), tokenizers::ModelWrapper::BPE(bpe) if bpe.byte_fallback);
    if !sentence_pieces
        || !word(settings, "tokenizer_class").starts_with("LlamaTokenizer")
        || word(model, "model_type") != "llama"
    {
        return Ok(());
    }
    let flag = |name, default| settings.flag(name, default).unwrap_or(default);
    let scheme = match (flag("add_prefix_space", true), flag("legacy", false)) {
        (false, _) => PrependScheme::Never,
        (true, true) => PrependScheme::Always,
        (true, false) => PrependScheme::First,
    };
    tokenizer.with_normalizer(None::<tokenizers::NormalizerWrapper>)?;
    tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
    Ok(())
}

/// Finds a masked model's special tokens. `probe` is any text encoded with special tokens added.
fn masking(
    tokenizer: &tokenizers::Tokenizer,
    probe: &tokenizers::Encoding,
    limits: Limits,
) -> Result<Masking> {
    let known = |id: Option<u32>, what: &str| {
        let id = id.filter(|&id| (id as usize) < limits.vocabulary);
        id.ok_or_else(|| Error::input(format!("a masked model's tokenizer needs {what}")))
    };
    let closed = probe.get_special_tokens_mask().last() == Some(&1);
    Ok(Masking {
        mask: known(tokenizer.token_to_id("[MASK]").or(tokenizer.token_to_id("<mask>")), "a [MASK] token")?,
        full_stop: known(tokenizer.token_to_id("."), "a token for the full stop")?,
        separator: known(probe.get_ids().last().copied().filter(|_| closed), "to close a text with [SEP]")?,
    })
}
