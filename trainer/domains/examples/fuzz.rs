//! scripts/fuzz builds and runs this. PARSER is the place of the one to search.

#![no_main]

use stretch_domains::properties::PARSERS;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parser = &PARSERS[std::env::var("PARSER").ok().and_then(|place| place.parse().ok()).unwrap_or(0)];
    let pieces: Vec<&str> = parser.pieces.split('~').collect();
    // A byte past ASCII stands for a piece of the parser's language.
    let expand = |byte: &u8| match byte.is_ascii() {
        true => char::from(*byte).to_string(),
        false => pieces[usize::from(*byte) % pieces.len()].into(),
    };
    (parser.check)(&bytes.iter().map(expand).collect::<String>());
});
