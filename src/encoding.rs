//! Turns bytes into text, in whatever encoding they were saved.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::{Error, Result};

/// The encoding of a file that starts with `sample`. Warns when that is only a guess.
pub(crate) fn detect(sample: &[u8], warn: &dyn Fn(&str)) -> Result<&'static Encoding> {
    let not_text = || Error::input("it is not text in a known encoding").hint("save it as UTF-8");
    if sample.starts_with(b"\xff\xfe\0\0") || sample.starts_with(b"\0\0\xfe\xff") {
        return Err(not_text());
    }
    if let Some((encoding, _)) = Encoding::for_bom(sample) {
        return Ok(encoding);
    }
    let head = &sample[..sample.len().min(4096)];
    let zeros = |offset| head.iter().skip(offset).step_by(2).filter(|&&b| b == 0).count();
    let control = head.iter().filter(|&&b| b < 7 || (14..27).contains(&b)).count();
    match (zeros(0), zeros(1)) {
        (even, odd) if odd > head.len() / 6 && even <= odd / 8 => return Ok(UTF_16LE),
        (even, odd) if even > head.len() / 6 && odd <= even / 8 => return Ok(UTF_16BE),
        _ if control > 4 + head.len() / 25 => return Err(not_text()),
        _ => {}
    }
    // Other encodings seldom form valid UTF-8 by chance, so mostly valid means damaged UTF-8.
    let (mut valid, mut invalid) = (0, 0);
    for chunk in sample.utf8_chunks() {
        valid += chunk.valid().bytes().filter(|&b| b >= 0xc0).count();
        invalid += usize::from(!chunk.invalid().is_empty());
    }
    if valid >= 2 * invalid {
        return Ok(UTF_8);
    }
    let mut detector = chardetng::EncodingDetector::new();
    let start = sample.iter().position(|b| !b.is_ascii()).unwrap_or(0).saturating_sub(64);
    detector.feed(&sample[start..sample.len().min(start + (1 << 20))], false);
    let encoding = detector.guess(None, false);
    warn(&format!("it is not UTF-8, and is read as {}; if that is wrong, save it as UTF-8", encoding.name()));
    Ok(encoding)
}

/// A whole file as text with LF line ends.
pub(crate) fn decode(bytes: &[u8], warn: &dyn Fn(&str)) -> Result<String> {
    let encoding = detect(bytes, warn)?;
    let (text, damaged) = encoding.decode_with_bom_removal(bytes);
    let text = with_lf(text.into_owned());
    if damaged {
        let line = text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
        return Err(Error::input(format!("line {line}: some bytes are not valid {}", encoding.name()))
            .hint("the file is damaged or mixes encodings; save it as UTF-8"));
    }
    Ok(text)
}

/// `text` with every kind of line end as LF.
pub(crate) fn with_lf(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// UTF-8, in which any stray byte is read as Windows-1252: the usual stranger in mixed files.
pub(crate) fn mended(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode_without_bom_handling_and_without_replacement(bytes).unwrap_or_else(|| {
        let stray = |bytes| WINDOWS_1252.decode_without_bom_handling(bytes).0;
        let pieces = bytes.utf8_chunks().flat_map(|chunk| [chunk.valid().into(), stray(chunk.invalid())]);
        pieces.collect::<String>().into()
    })
}
