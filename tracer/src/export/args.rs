//! A tracepoint's fields as JSON.

use serde::{Serialize, Serializer};

use crate::model::{Field, Value};

pub struct Args<'a> {
    pub fields: &'a [Field],
    pub payload: &'a [u8],
}

impl Serialize for Args<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(self.fields.iter().map(|field| (&field.name, field.value(self.payload).map(Arg))))
    }
}

struct Arg<'a>(Value<'a>);

impl Serialize for Arg<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Signed(number) => serializer.serialize_i64(number),
            Value::Unsigned(number) => serializer.serialize_u64(number),
            Value::Pointer(address) => serializer.collect_str(&format_args!("{address:#x}")),
            Value::Text(bytes) => serializer.serialize_str(&String::from_utf8_lossy(bytes)),
            Value::Array(array) => serializer.collect_seq(array.iter().map(Arg)),
        }
    }
}
