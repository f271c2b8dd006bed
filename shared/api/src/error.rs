//! Refusals, and the problems that they list.

use std::fmt;

use crate::v1::{Error, Problem};

/// Why a request was refused. Its name is its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorCode {
    Invalid,
    NotFound,
    Conflict,
    Immutable,
    Protected,
    Forbidden,
    TooLarge,
    Unavailable,
    AzureError,
    Expired,
}

/// Keeps a refusal far below the largest NATS message, whatever was sent.
const MAX_LISTED_PROBLEMS: usize = 200;
const MAX_TEXT_CHARS: usize = 400;

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code: code.to_string(),
            message: shorten(message.into(), 4 * MAX_TEXT_CHARS),
            problems: Vec::new(),
        }
    }

    /// A refusal whose message has its problems too, for clients that show only the message.
    pub fn listing(code: ErrorCode, mut problems: Vec<Problem>) -> Self {
        let unlisted = problems.len().saturating_sub(MAX_LISTED_PROBLEMS);
        problems.truncate(MAX_LISTED_PROBLEMS);
        let mut lines: Vec<String> = problems.iter().map(ToString::to_string).collect();
        if unlisted > 0 {
            lines.push(format!("and {unlisted} more"));
        }
        Self { code: code.to_string(), message: lines.join("; "), problems }
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        self.code == code.to_string()
    }

    /// The number for the `Nats-Service-Error-Code` header, after HTTP's.
    pub fn status(&self) -> u16 {
        use ErrorCode::*;
        let statuses = [
            (NotFound, 404),
            (Conflict, 409),
            (Immutable, 409),
            (Protected, 409),
            (Forbidden, 403),
            (TooLarge, 413),
            (Unavailable, 503),
            (AzureError, 502),
            (Expired, 408),
        ];
        statuses.iter().find(|(code, _)| self.is(*code)).map_or(400, |(_, status)| *status)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            field: shorten(field.into(), MAX_TEXT_CHARS),
            message: shorten(message.into(), MAX_TEXT_CHARS),
            line: None,
            column: None,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(line), Some(column)) = (self.line, self.column) {
            write!(f, "line {line}, column {column}: ")?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

/// Cuts from the middle, since a message quotes the value first and gives the rule last.
fn shorten(text: String, max_chars: usize) -> String {
    let count = text.chars().count();
    if count <= max_chars {
        return text;
    }
    let half = max_chars / 2;
    text.chars().take(half).chain(['…']).chain(text.chars().skip(count - half)).collect()
}
