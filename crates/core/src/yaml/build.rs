//! Turns a value into a [`Node`], on its way to being written.
//!
//! `serde_json::Value` will not do for this: it has no infinity or NaN, and it lengthens an `f32`.

use serde::de::value::Error;
use serde::ser::{self, Error as _, Impossible, Serialize};

use super::Node;

pub(super) struct Builder;

fn scalar(text: impl ToString, plain: bool) -> Result<Node, Error> {
    Ok(Node::Scalar { text: text.to_string(), plain, line: 0 })
}

/// Respells Rust's shortest spelling of a float. YAML 1.1 wants a point and a signed exponent.
fn float(number: impl std::fmt::Debug) -> Result<Node, Error> {
    let text = format!("{number:?}");
    let Some((digits, exponent)) = text.split_once('e') else {
        return scalar(text.replace("inf", ".inf").replace("NaN", ".nan"), true);
    };
    let point = if digits.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with('-') { "" } else { "+" };
    scalar(format!("{digits}{point}e{sign}{exponent}"), true)
}

fn unsupported<T>() -> Result<T, Error> {
    Err(Error::custom("it is not made of scalars, lists and maps"))
}

/// Methods of `Serializer`, each as its arguments and its result.
macro_rules! methods {
    ($($method:ident($($argument:tt: $type:ty),*) -> $output:ty = $result:expr;)*) => {$(
        fn $method(self, $($argument: $type),*) -> Result<$output, Error> {
            $result
        }
    )*};
}

impl ser::Serializer for Builder {
    type Ok = Node;
    type Error = Error;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeMap = Entries;
    type SerializeStruct = Entries;
    type SerializeTupleStruct = Impossible<Node, Error>;
    type SerializeTupleVariant = Impossible<Node, Error>;
    type SerializeStructVariant = Impossible<Node, Error>;

    methods! {
        serialize_bool(value: bool) -> Node = scalar(value, true);
        serialize_i8(value: i8) -> Node = scalar(value, true);
        serialize_i16(value: i16) -> Node = scalar(value, true);
        serialize_i32(value: i32) -> Node = scalar(value, true);
        serialize_i64(value: i64) -> Node = scalar(value, true);
        serialize_u8(value: u8) -> Node = scalar(value, true);
        serialize_u16(value: u16) -> Node = scalar(value, true);
        serialize_u32(value: u32) -> Node = scalar(value, true);
        serialize_u64(value: u64) -> Node = scalar(value, true);
        serialize_f32(value: f32) -> Node = float(value);
        serialize_f64(value: f64) -> Node = float(value);
        serialize_char(value: char) -> Node = scalar(value, false);
        serialize_str(value: &str) -> Node = scalar(value, false);
        serialize_none() -> Node = scalar("null", true);
        serialize_unit() -> Node = scalar("null", true);
        serialize_unit_variant(_: &str, _: u32, name: &str) -> Node = scalar(name, false);
        serialize_seq(_: Option<usize>) -> Items = Ok(Items::default());
        serialize_tuple(_: usize) -> Items = Ok(Items::default());
        serialize_map(_: Option<usize>) -> Entries = Ok(Entries::default());
        serialize_struct(_: &str, _: usize) -> Entries = Ok(Entries::default());
        serialize_bytes(_: &[u8]) -> Node = unsupported();
        serialize_unit_struct(_: &str) -> Node = unsupported();
        serialize_tuple_struct(_: &str, _: usize) -> Self::SerializeTupleStruct = unsupported();
        serialize_tuple_variant(_: &str, _: u32, _: &str, _: usize) -> Self::SerializeTupleVariant = unsupported();
        serialize_struct_variant(_: &str, _: u32, _: &str, _: usize) -> Self::SerializeStructVariant = unsupported();
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Node, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<Node, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: ?Sized>(self, _: &str, _: u32, _: &str, _: &T) -> Result<Node, Error> {
        unsupported()
    }
}

#[derive(Default)]
pub(super) struct Items(Vec<Node>);

impl ser::SerializeSeq for Items {
    type Ok = Node;
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        item.serialize(Builder).map(|item| self.0.push(item))
    }

    fn end(self) -> Result<Node, Error> {
        Ok(Node::List(self.0))
    }
}

impl ser::SerializeTuple for Items {
    type Ok = Node;
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        ser::SerializeSeq::serialize_element(self, item)
    }

    fn end(self) -> Result<Node, Error> {
        ser::SerializeSeq::end(self)
    }
}

#[derive(Default)]
pub(super) struct Entries {
    entries: Vec<(String, Node)>,
    /// The key whose value comes next.
    key: String,
}

impl ser::SerializeMap for Entries {
    type Ok = Node;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        let Node::Scalar { text, plain: false, .. } = key.serialize(Builder)? else {
            return Err(Error::custom("a key is not text"));
        };
        self.key = text;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        value.serialize(Builder).map(|value| self.entries.push((std::mem::take(&mut self.key), value)))
    }

    fn end(self) -> Result<Node, Error> {
        Ok(Node::Map { entries: self.entries, line: 0 })
    }
}

impl ser::SerializeStruct for Entries {
    type Ok = Node;
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<(), Error> {
        ser::SerializeMap::serialize_entry(self, key, value)
    }

    fn end(self) -> Result<Node, Error> {
        ser::SerializeMap::end(self)
    }
}
