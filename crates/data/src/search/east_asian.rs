//! The other spellings of a Chinese, Japanese or Korean name.

/// Korean surnames as their bearers usually write them, where that is not how they sound.
const SURNAMES: [(char, &str); 12] = [
    ('김', "Kim"),
    ('이', "Lee Yi"),
    ('박', "Park Pak"),
    ('최', "Choi"),
    ('정', "Jung Chung"),
    ('강', "Kang"),
    ('조', "Cho"),
    ('윤', "Yoon"),
    ('장', "Chang"),
    ('임', "Lim"),
    ('신', "Shin"),
    ('오', "Oh"),
];

/// `name` without a trailing honorific.
pub(super) fn bare(name: &str) -> &str {
    name.trim().trim_end_matches(['様', '氏', '님', '씨']).trim_end_matches("さん").trim_end()
}

/// `name` with the surname last.
pub(super) fn turned(name: &str) -> Option<String> {
    let first = name.chars().next().filter(|&c| is_hangul(c) && name.chars().count() == 3);
    let (surname, given) = name.split_once([' ', ',', '・']).or(first.map(|c| name.split_at(c.len_utf8())))?;
    Some(format!("{} {surname}", given.trim()))
}

/// The given name and the surname in Latin letters, for a name whose first syllable is its surname.
pub(super) fn romanised(name: &str) -> Vec<(String, String)> {
    let signs: Vec<char> = name.chars().filter(|c| c.is_alphabetic()).collect();
    let is_known = signs.iter().all(|&c| is_hangul(c) || ('\u{4e00}'..='\u{9fff}').contains(&c));
    let sound = |c: &char| deunicode::deunicode_char(*c).unwrap_or_default().trim();
    let Some((surname, given)) = signs.split_first().filter(|_| is_known && signs.len() <= 3) else {
        return Vec::new();
    };
    let given: String = given.iter().map(sound).collect();
    let usual = SURNAMES.iter().filter(|(sign, _)| sign == surname).flat_map(|(_, usual)| usual.split(' '));
    usual.chain([sound(surname)]).map(|surname| (given.clone(), surname.to_owned())).collect()
}

fn is_hangul(c: char) -> bool {
    ('\u{ac00}'..='\u{d7a3}').contains(&c)
}
