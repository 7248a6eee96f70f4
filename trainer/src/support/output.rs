//! Standard output and the log. Either may be a pipe whose reader has left.

use super::{log_file, progress, signals::PROCESS_STOP};
use anyhow::Error;
use std::io::{self, ErrorKind, Write};

#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct ReaderLeft;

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
        if !self.enabled(record.metadata()) {
            return;
        }
        // One write, so that the lines of several processes do not mix.
        let line = format!("{}\n", record.args());
        let written = progress::above_bar(|| io::stderr().write_all(line.as_bytes()));
        log_file::write(&line);
        if written.is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            PROCESS_STOP.ask();
        }
    }

    fn flush(&self) {}
}

pub fn start_log() {
    if log::set_logger(&Log).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
        progress::watch_stages();
    }
}
