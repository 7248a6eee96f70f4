//! What holds for each of our parsers on any text. The tests draw texts from seeds, and scripts/fuzz searches further.

use crate::{
    data,
    judge::{quoted, verdict},
    math::{Chain, last_box, last_number},
    negotiation::message,
    or::{
        Format,
        lp::{Lp, Relation, Row, Values, Variable},
        reply,
    },
};
use serde_json::json;

pub struct Parser {
    /// Panics if a property fails.
    pub check: fn(&str),
    /// Pieces of its language, between tildes.
    pub pieces: &'static str,
}

pub const PARSERS: [Parser; 6] = [
    Parser {
        check: lp_text,
        pieces: "max: 3x + 2y;~min:~;~;~x~y~z_1~ + ~ - ~<=~>=~=~4~0.5~1e9~1e999~int ~bin ~free ~c1: ~*~,~/*~*/~//~\n~ x <= 4;~ x + y >= 2;",
    },
    Parser {
        check: prices,
        pieces: "$~1,200~90~.50~k~ dollars~I can do ~How about ~Deal~ at ~not ~. ~? ~, ~ but ~Seller: ~İ~99999999999999999999~bye~ off",
    },
    Parser {
        check: code_blocks,
        pieces: "```~```python\n~```lp\n~\n```\n~\n~    ~\t~\u{a0}~é~x = 1~LpProblem(~.solve()~<python>~</python>~</think>~Condition:~**~max: x;~\r\n",
    },
    Parser { check: verdicts, pieces: "Verdict~VERDICT: ~verdict: ~yes~Yes.~no~, but ~**~\n~ ~\"~\\~ver~dict~İ~ is " },
    Parser {
        check: data_files,
        pieces: "question,answer\n~solver;author;problem;correct\n~title\tdescription\tprice\ttarget\n~{\"question\": \"a\", \"answer\": 1}\n~[~]~{~}~,~;~\t~\"~\n~\r~a~1,200~1e999~NaN~é~\u{feff}~null~a,2\n",
    },
    Parser {
        check: arithmetic, pieces: "(~)~12~0~99999999999999999999~ + ~ − ~ × ~ / ~ ~\\boxed{~}~\\~{~,000~.5~é"
    },
];

fn lp_text(text: &str) {
    // Most texts are no model, and need only be refused without a panic.
    if let Ok(model) = Lp::parse(text) {
        assert_round_trip(&writable_part(model), text);
    }
}

/// The writer is for models with no constant cost and no negative variable, and labels no row.
fn writable_part(mut model: Lp) -> Lp {
    model.constant = 0.0;
    for variable in &mut model.variables {
        variable.lower = Some(0.0);
    }
    model.rows.retain(|row| is_finite(row) && !needs_label(row));
    model
}

fn is_finite(row: &Row) -> bool {
    row.bound.is_finite() && row.terms.values().all(|factor| factor.is_finite())
}

/// Without a label, `x >= -5` and `x <= 1e30` are bounds, not rows.
fn needs_label(row: &Row) -> bool {
    let factors: Vec<f64> = row.terms.values().copied().collect();
    let [factor] = factors[..] else { return false };
    let relation = if factor > 0.0 { row.relation } else { row.relation.flipped() };
    let limit = row.bound / factor;
    match relation {
        Relation::AtLeast => limit < 0.0,
        Relation::AtMost => limit >= 1e30,
        Relation::Equal => false,
    }
}

fn assert_round_trip(model: &Lp, text: &str) {
    let written = model.write(Format::Lp);
    let case = format!("{text:?} is written as {written:?}");
    let again = Lp::parse(&written).unwrap_or_else(|error| panic!("{case}: {error}"));

    assert_eq!(again.maximise, model.maximise, "{case}");
    assert_eq!(again.objective, model.objective, "{case}");
    assert_eq!(again.constant, model.constant, "{case}");

    assert_eq!(again.rows.len(), model.rows.len(), "{case}");
    for (read, row) in again.rows.iter().zip(&model.rows) {
        // `0 <= 5` is read as `0 >= -5`.
        assert!(read == row || *read == row.negated(), "{case}: {row:?} became {read:?}");
    }

    // Variables are read in the order of their first use, and a continuous one that nothing uses is not written.
    for variable in &model.variables {
        let unwritten = Variable::new(&variable.name, Values::Continuous);
        let read = again.variable(&variable.name).unwrap_or(&unwritten);
        assert_eq!(read, variable, "{case}");
    }
    for variable in &again.variables {
        assert!(model.variable(&variable.name).is_some(), "{case}: {} is new", variable.name);
    }
}

fn prices(text: &str) {
    let said = message::read(message::own_words(text), 100.0);
    assert!(!(said.accepts && said.leaves), "{text:?}");
    if let Some(price) = said.price {
        assert!(price > 0.0 && price.is_finite() && !said.leaves, "{text:?}");
        let offer = format!("I can do {}.", message::dollars(price));
        assert_eq!(message::read(&offer, price).price, Some(price), "{text:?}");
    }
}

fn code_blocks(text: &str) {
    const MODEL: &str = "max: 2x; x <= 3;";
    if let Ok(parts) = crate::parts::Parts::read(text, "Condition", "") {
        assert!(!parts.paragraph.contains("```") && !parts.paragraph.contains('\n'), "{text:?}");
    }
    for format in [Format::Lp, Format::Python] {
        let is_from_the_text = |line: &str| line.starts_with("```") || text.contains(line.trim());
        assert!(reply::code_of(text, format).lines().all(is_from_the_text), "{text:?}");
    }
    let prose = text.replace(['`', '~', '<'], "");
    assert_eq!(reply::code_of(&format!("{prose}\n```lp\n{MODEL}\n```\n{prose}"), Format::Lp), MODEL, "{text:?}");
}

fn verdicts(text: &str) {
    verdict(text);
    assert_eq!(verdict(&format!("{text}\nVerdict: no")), Some(false), "{text:?}");
    assert_eq!(verdict(&format!("{text}\nVerdict: yes\n")), Some(true), "{text:?}");
    assert_eq!(verdict(&quoted(&json!({"program": text}))), None, "a quotation of {text:?} passes for a verdict");
}

fn data_files(text: &str) {
    let folder = tempfile::tempdir().expect("a folder");
    let read = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).expect("a file");
        json!([
            data::read_problems(&path, &[]).ok(),
            data::read_math_problems(&path, &[], false).ok(),
            data::read_listings(&path, &[]).ok(),
            data::read_responses(&path).ok(),
            data::read_outcomes(&path, &[]).ok().map(|rows| rows.len()),
            data::read_values(&path).ok(),
        ])
    };
    let clean = text.trim_start_matches('\u{feff}').replace('\r', "");
    let from_windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    // A byte order mark would hide it.
    let has_signature = ["\u{feff}", "PK\x03\x04", "PAR1"].iter().any(|signature| clean.starts_with(signature));
    for name in ["data.csv", "data.json"] {
        read(name, text);
        assert!(has_signature || read(name, &clean) == read(name, &from_windows), "{name}: {text:?}");
    }
}

fn arithmetic(text: &str) {
    if let Ok(chain) = Chain::parse(text) {
        assert_eq!(Chain::parse(&chain.to_string()).ok(), Some(chain), "{text:?}");
    }
    assert!(last_box(text).is_none_or(|boxed| boxed.split(", ").all(|part| text.contains(part))), "{text:?}");
    assert_eq!(last_number(&format!("{text} So it is \\boxed{{-1,200.5}}")), Some(-1200.5), "{text:?}");
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng, seq::IndexedRandom};
    use rand_chacha::ChaCha8Rng;

    fn assert_written_whole(text: &str) {
        assert_round_trip(&Lp::parse(text).unwrap(), text);
    }

    #[test]
    fn an_infinite_coefficient_is_refused() {
        assert!(Lp::parse("max: x; 1e999 y <= x;").is_err());
    }

    #[test]
    fn a_row_without_variables_and_a_name_like_an_exponent_are_written_whole() {
        assert_written_whole("min: 2 e1;");
        assert_written_whole("max: 3x + 2y; .8888 = 8;");
    }

    #[test]
    fn each_form_of_row_and_variable_is_written_whole() {
        assert_written_whole("max: 3x - 2y; x + y <= 4; x + 0.5y >= 2; x = 3;");
        assert_written_whole("min: -x; x >= 2y; x <= y + 3; x - y >= -1; -x - y <= -2; 1 <= x + z <= 8;");
        assert_written_whole("max: a + b + c + d; a + b + c + d <= 9; int c, a; bin b, unused;");
    }

    #[test]
    fn what_the_writer_cannot_say_is_left_out_of_the_comparison() {
        for text in [
            "min: x + 7; y >= -5; bin x; free x;",
            "min: x; low: x >= -5; high: x <= 1e30; flipped: -x <= 4;",
            "min: x; x + y <= 1e999; 1e308 x <= -1e308 x;",
        ] {
            let model = Lp::parse(text).unwrap();
            assert_round_trip(&writable_part(model), text);
        }
    }

    #[test]
    fn the_properties_hold_for_texts_drawn_from_each_language() {
        for (parser, seed) in PARSERS.iter().zip(0..) {
            let (pieces, mut random) = (Vec::from_iter(parser.pieces.split('~')), ChaCha8Rng::seed_from_u64(seed));
            for _ in 0..500 {
                // Half begin as a sound text does, so that they get past the first checks.
                let (start, length) = (if random.random() { pieces[0] } else { "" }, random.random_range(0..10));
                let rest = (0..length).flat_map(|_| pieces.choose(&mut random).copied());
                (parser.check)(&[start].into_iter().chain(rest).collect::<String>());
            }
        }
    }
}
