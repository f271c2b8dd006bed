//! Messages as JSON.

use prost::{Message, Name};
use prost_reflect::{DynamicMessage, ReflectMessage, Value as Field};
use prost_types::{Struct, Timestamp, value::Kind};
use serde_json::{Map, Value};

use crate::schema::dynamic;

/// The JSON form of a message of `proto/`.
///
/// A manifest shows only what was set. Every other message shows its empty fields too, so that
/// clients need no default for them.
pub fn to_json<M: Message + Name>(message: &M) -> Value {
    message_to_json(&dynamic(message))
}

pub(crate) fn message_to_json(message: &DynamicMessage) -> Value {
    let descriptor = message.descriptor();
    match descriptor.full_name() {
        "google.protobuf.Timestamp" => {
            return message.transcode_to::<Timestamp>().map_or(Value::Null, |time| time.to_string().into());
        }
        "google.protobuf.Struct" => {
            return message.transcode_to().map_or(Value::Null, |s| struct_to_json(&s));
        }
        _ => {}
    }
    let sparse = descriptor.parent_file().name().ends_with("manifest.proto");
    descriptor
        .fields()
        .filter(|field| message.has_field(field) || !(sparse || field.supports_presence()))
        .map(|field| (field.json_name().to_owned(), field_to_json(&message.get_field(&field))))
        .collect::<Map<_, _>>()
        .into()
}

pub(crate) fn field_to_json(field: &Field) -> Value {
    match field {
        Field::Bool(value) => (*value).into(),
        Field::I32(value) | Field::EnumNumber(value) => (*value).into(),
        Field::I64(value) => (*value).into(),
        Field::U32(value) => (*value).into(),
        Field::U64(value) => (*value).into(),
        Field::F32(value) => (*value).into(),
        Field::F64(value) => (*value).into(),
        Field::String(value) => value.as_str().into(),
        Field::Bytes(value) => hex::encode(value).into(),
        Field::Message(message) => message_to_json(message),
        Field::List(values) => values.iter().map(field_to_json).collect(),
        Field::Map(entries) => {
            let mut map: Map<_, _> = entries
                .iter()
                .map(|(key, value)| (key.as_str().unwrap_or_default().to_owned(), field_to_json(value)))
                .collect();
            map.sort_keys();
            map.into()
        }
    }
}

pub fn struct_to_json(fields: &Struct) -> Value {
    fields.fields.iter().map(|(key, value)| (key.clone(), value_to_json(value))).collect::<Map<_, _>>().into()
}

fn value_to_json(value: &prost_types::Value) -> Value {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(value)) => (*value).into(),
        // Protobuf has only floats here, and ARM refuses `3.0` where it wants an integer.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() < 9e15 => {
            (*number as i64).into()
        }
        Some(Kind::NumberValue(number)) => (*number).into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::StructValue(fields)) => struct_to_json(fields),
        Some(Kind::ListValue(list)) => list.values.iter().map(value_to_json).collect(),
    }
}
