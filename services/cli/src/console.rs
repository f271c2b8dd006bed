//! Standard output and error. Lines are cleaned here, so that no caller can forget to.

use std::io::{self, Write};

use crate::render::text::clean;

/// Writes lines to standard output.
pub fn say<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> io::Result<()> {
    write_verbatim(&joined(lines))
}

/// Writes lines to standard error. If that fails there is nowhere left to say so.
pub fn note<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) {
    let _ = io::stderr().write_all(joined(lines).as_bytes());
}

/// Writes text that is already safe. A reader that has gone is no error: `apply | head -1` must
/// still apply every stack.
pub fn write_verbatim(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot write the output: {error}"))),
        Ok(()) => Ok(()),
    }
}

pub fn joined<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> String {
    lines.into_iter().map(|line| clean(line.as_ref()) + "\n").collect()
}
