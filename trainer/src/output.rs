//! Standard output and the log. Either may be a pipe whose reader has left.

use crate::exit::ask_to_stop;
use anyhow::Error;
use std::{
    fmt,
    io::{self, ErrorKind, Write},
};

#[derive(Debug)]
struct ReaderLeft;

impl fmt::Display for ReaderLeft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "standard output was closed")
    }
}

impl std::error::Error for ReaderLeft {}

/// Where results go.
pub struct Stdout;

fn marked(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::BrokenPipe { io::Error::other(ReaderLeft) } else { error }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).map_err(marked)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().map_err(marked)
    }
}

/// Whether a reader, such as `head`, has seen enough.
pub fn reader_left(error: &Error) -> bool {
    error.downcast_ref().and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<ReaderLeft>())
}

struct Log;

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("stretch")
    }

    fn log(&self, record: &log::Record) {
        // One write, so that the lines of several processes do not mix.
        let write = || io::stderr().write_all(format!("{}\n", record.args()).as_bytes());
        if self.enabled(record.metadata()) && write().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            ask_to_stop();
        }
    }

    fn flush(&self) {}
}

pub fn start_log() {
    if log::set_logger(&Log).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
