//! Standard output and error. Lines are cleaned here, so that no caller can forget to.

use std::io::{self, IsTerminal, Write};

use crate::render::text::{Colour, clean, wrap};

/// Writes lines to standard output.
pub fn say<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> io::Result<()> {
    write_verbatim(&joined(lines))
}

/// As [`say`], for prose: a terminal gets it wrapped at its width, and in colour unless `NO_COLOR` is set.
pub fn show(lines: impl IntoIterator<Item = (Colour, String)>) -> io::Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let columns =
        terminal_size::terminal_size_of(io::stdout()).map_or(usize::MAX, |(width, _)| width.0.into());
    let is_coloured = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let paint = |colour: Colour, line: String| match colour.code().filter(|_| is_coloured) {
        Some(code) => format!("\x1b[{code}m{line}\x1b[0m\n"),
        None => line + "\n",
    };
    let wrapped = lines
        .into_iter()
        .flat_map(|(colour, line)| wrap(&line, columns).into_iter().map(move |part| paint(colour, part)));
    write_verbatim(&wrapped.collect::<String>())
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
