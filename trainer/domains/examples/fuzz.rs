//! scripts/fuzz builds and runs this. An input's first byte chooses the parser.

#![no_main]

use stretch_domains::properties::PARSERS;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, rest @ ..] = bytes else { return };
    let parser = &PARSERS[usize::from(*choice) % PARSERS.len()];
    let pieces: Vec<&str> = parser.pieces.split('~').collect();
    // A byte past ASCII stands for a piece of the parser's language.
    let expand = |byte: &u8| match byte.is_ascii() {
        true => char::from(*byte).to_string(),
        false => pieces[usize::from(*byte) % pieces.len()].into(),
    };
    (parser.check)(&rest.iter().map(expand).collect::<String>());
});
