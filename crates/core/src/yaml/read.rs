//! Fills a type from a [`Node`]. A scalar is text wherever the type wants text, so `0123` and `no` stay as typed.

use std::fmt::{self, Display};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Expected, Unexpected, Visitor};

use super::tree::{Node, is_field_name};

/// Why a document does not fit its type, and where. serde's own messages would quote the value.
#[derive(Debug)]
pub struct Mismatch {
    cause: String,
    /// Such as `.edits[2].shape`.
    path: String,
    line: Option<usize>,
}

impl Mismatch {
    /// Adds that this was found in `node`, which is reached by `step`.
    pub fn within(mut self, node: &Node, step: impl Display) -> Self {
        self.line = self.line.or(node.line());
        self.path = format!("{step}{}", self.path);
        self
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.trim_start_matches('.'))?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Mismatch {}

impl de::Error for Mismatch {
    fn custom<T: Display>(cause: T) -> Self {
        Self { cause: cause.to_string(), path: String::new(), line: None }
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("wrong type of value, expected {expected}"))
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("invalid value, expected {expected}"))
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!("unknown value, expected `{}`", expected.join("` or `")))
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let name = if is_field_name(field) { format!(" `{field}`") } else { String::new() };
        Self::custom(format_args!("unknown field{name}, expected `{}`", expected.join("` or `")))
    }
}

impl Node {
    pub fn line(&self) -> Option<usize> {
        match self {
            Self::Scalar { line, .. } | Self::Map { line, .. } => Some(*line),
            Self::List(items) => items.first().and_then(Self::line),
        }
    }

    fn unquoted(&self) -> Option<&str> {
        match self {
            Self::Scalar { text, plain: true, .. } => Some(text),
            _ => None,
        }
    }

    fn is_null(&self) -> bool {
        matches!(self.unquoted(), Some("" | "~" | "null" | "Null" | "NULL"))
    }
}

/// Gives an unquoted scalar the type that YAML 1.2's core schema does. Digits after a leading zero stay text.
fn visit_unquoted<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Mismatch> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ => (unsigned, 10),
    };
    let is_whole = digits.chars().all(|digit| digit.is_digit(radix));
    if is_whole && radix == 10 && digits.len() > 1 && digits.starts_with('0') {
        return visitor.visit_str(text);
    }
    if is_whole && let Ok(magnitude) = i128::from_str_radix(digits, radix) {
        if let Ok(number) = u64::try_from(sign * magnitude) {
            return visitor.visit_u64(number);
        } else if let Ok(number) = i64::try_from(sign * magnitude) {
            return visitor.visit_i64(number);
        }
    }
    match (text, unsigned) {
        ("true" | "True" | "TRUE", _) => visitor.visit_bool(true),
        ("false" | "False" | "FALSE", _) => visitor.visit_bool(false),
        (".nan" | ".NaN" | ".NAN", _) => visitor.visit_f64(f64::NAN),
        (_, ".inf" | ".Inf" | ".INF") => visitor.visit_f64(sign as f64 * f64::INFINITY),
        _ => match text.parse::<f64>() {
            Ok(number) if number.is_finite() => visitor.visit_f64(number),
            _ => visitor.visit_str(text),
        },
    }
}

/// Defines methods of `Deserializer` that forward to another method.
macro_rules! forward {
    ($target:ident: $($method:ident($($argument:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value, Mismatch> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            _ if self.is_null() => visitor.visit_unit(),
            Node::Scalar { text, plain: true, .. } => visit_unquoted(text, visitor),
            Node::Scalar { text, .. } => visitor.visit_str(text),
            Node::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Node::Map { entries, .. } => visitor.visit_map(Entries(entries)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            Node::Scalar { text, .. } => visitor.visit_str(text),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// A key with nothing after it holds an empty list.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.unquoted() {
            Some("") => visitor.visit_seq(Items([].iter().enumerate())),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self {
            _ if self.unquoted() == Some("") => visitor.visit_map(Entries(&[])),
            // serde would fill a struct from a list, by position.
            Node::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    /// A variant is its name, and holds no data.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self {
            Node::Scalar { text, .. } => visitor.visit_enum(StrDeserializer::new(text)),
            _ => self.deserialize_any(visitor),
        }
    }

    forward!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    forward!(deserialize_map: deserialize_struct(&str, &[&str]));
    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 bytes byte_buf unit unit_struct tuple tuple_struct ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Mismatch;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Mismatch> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(item).map(Some).map_err(|mismatch| mismatch.within(item, format_args!("[{index}]")))
    }
}

/// The entries that are still to be read.
struct Entries<'a>(&'a [(String, Node)]);

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Mismatch;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Mismatch> {
        let Some((key, value)) = self.0.first() else { return Ok(None) };
        let read = seed.deserialize(StrDeserializer::<Mismatch>::new(key));
        read.map(Some).map_err(|mismatch| mismatch.within(value, ""))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Mismatch> {
        let (key, value) = self.0.split_off_first().expect("serde reads a key before its value");
        let name = if is_field_name(key) { key } else { "?" };
        seed.deserialize(value).map_err(|mismatch| mismatch.within(value, format_args!(".{name}")))
    }
}
