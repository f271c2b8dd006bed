//! JSON text to nodes.

use std::{cell::Cell, fmt};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Content, Entry, MAX_DEPTH, MAX_DOCUMENT_MIB, MAX_VALUES, Node, Position};
use crate::v1::Problem;

/// Every value in the text. Raw values are slices of it, which gives their positions.
pub(super) fn parse(text: &str) -> impl Iterator<Item = Result<Node, Problem>> {
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(index, _)| index + 1)).collect();
    let source = Source { text, line_starts, values: Cell::new(0) };
    serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().map(move |raw| match raw {
        Ok(raw) => {
            source.values.set(0);
            source.node(raw, 0)
        }
        Err(cause) => Err(not_json(Position::new(cause.line(), cause.column()), &cause)),
    })
}

fn not_json(at: Position, cause: &serde_json::Error) -> Problem {
    let cause = cause.to_string();
    at.problem(format!("not JSON: {}", cause.split(" at line ").next().unwrap_or_default()))
}

struct Source<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    /// Of the current document, so far.
    values: Cell<usize>,
}

impl Source<'_> {
    fn position(&self, raw: &RawValue) -> Position {
        let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        let line = self.line_starts.partition_point(|start| *start <= offset);
        Position::new(line, offset - self.line_starts[line - 1] + 1)
    }

    fn read<'a, T: Deserialize<'a>>(&self, raw: &'a RawValue) -> Result<T, Problem> {
        serde_json::from_str(raw.get()).map_err(|cause| not_json(self.position(raw), &cause))
    }

    fn node(&self, raw: &RawValue, depth: usize) -> Result<Node, Problem> {
        let at = self.position(raw);
        if depth > MAX_DEPTH {
            return Err(at.problem(format!("nested more than {MAX_DEPTH} deep")));
        }
        self.values.set(self.values.get() + 1);
        if self.values.get() > MAX_VALUES || raw.get().len() > MAX_DOCUMENT_MIB << 20 {
            return Err(at.too_large());
        }
        let content = match raw.get().bytes().next() {
            Some(b'n') => Content::Null,
            Some(b'"') => Content::Scalar { text: self.read(raw)?, quoted: true },
            Some(b'[') => {
                let values: Vec<&RawValue> = self.read(raw)?;
                Content::List(values.iter().map(|raw| self.node(raw, depth + 1)).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let entry = |(key, value)| {
                    Ok(Entry {
                        key: self.read(key)?,
                        at: self.position(key),
                        value: self.node(value, depth + 1)?,
                    })
                };
                Content::Map(self.read::<Pairs>(raw)?.0.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
            _ => Content::Scalar { text: raw.get().to_owned(), quoted: false },
        };
        Ok(Node { at, content })
    }
}

/// An object's members in order, duplicates included.
#[derive(Default)]
struct Pairs<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Pairs<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
