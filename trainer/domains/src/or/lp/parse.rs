//! Reads lp_solve's LP format: an objective, constraints, and `int`, `bin` and `free` sections.

use super::{Lp, Relation, Row, Terms, Values, Variable};
use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use std::sync::LazyLock;

const MAX_TEXT_BYTES: usize = 64 << 10;
/// lp_solve reads a number this large as infinite.
const INFINITE: f64 = 1e30;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)/\*.*?\*/|//[^\n]*"));
static RELATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"<=|=<|>=|=>|[<>=≤≥]"));
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z_][A-Za-z0-9_\[\].]*$"));
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?<signs>[\s+-]*)(?<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)?(?:\s*(?<times>\*)?\s*(?<name>[A-Za-z_][A-Za-z0-9_\[\].]*))?",
    )
});

impl Lp {
    pub fn parse(text: &str) -> Result<Self> {
        let mut lp = Self::default();
        let statements = statements(text)?;
        let (first, rest) = statements.split_first().context("the text is empty")?;
        let (direction, objective) = first.split_once(':').unwrap_or(("", ""));
        lp.maximise = match direction.trim().to_lowercase().as_str() {
            "max" | "maximize" | "maximise" => true,
            "min" | "minimize" | "minimise" => false,
            _ => bail!("it does not start with `max:` or `min:`"),
        };
        (lp.objective, lp.constant) = lp.sum(objective)?;
        rest.iter().try_for_each(|statement| lp.read(statement))?;
        Ok(lp)
    }

    /// This program with more statements after it.
    pub fn extended(&self, text: &str) -> Result<Self> {
        let mut lp = self.clone();
        statements(text)?.iter().try_for_each(|statement| lp.read(statement))?;
        Ok(lp)
    }

    fn declare(&mut self, name: &str) -> &mut Variable {
        let index = self.variables.iter().position(|variable| variable.name == name).unwrap_or_else(|| {
            self.variables.push(Variable::new(name, Values::Continuous));
            self.variables.len() - 1
        });
        &mut self.variables[index]
    }

    /// A sum's terms and its constant.
    fn sum(&mut self, text: &str) -> Result<(Terms, f64)> {
        let (mut terms, mut constant, whole) = (Terms::new(), 0.0, text.trim());
        let mut rest = whole;
        while !rest.is_empty() {
            let term = TERM.captures(rest).context("not a sum")?;
            let (number, name) = (term.name("number"), term.name("name"));
            let joined = rest.len() == whole.len() || term["signs"].contains(['+', '-']);
            ensure!(
                joined && (number.is_some() || (name.is_some() && term.name("times").is_none())),
                "`{whole}` is not a linear sum"
            );
            let sign = if term["signs"].matches('-').count() % 2 == 0 { 1.0 } else { -1.0 };
            let value = sign * number.map_or(Ok(1.0), |number| number.as_str().parse())?;
            match name {
                Some(name) => *terms.entry(self.declare(name.as_str()).name.clone()).or_default() += value,
                None => constant += value,
            }
            rest = &rest[term[0].len()..];
        }
        ensure!(terms.values().all(|factor| factor.is_finite()), "a coefficient in `{whole}` is too large");
        terms.retain(|_, factor| *factor != 0.0);
        Ok((terms, constant))
    }

    fn read(&mut self, statement: &str) -> Result<()> {
        if RELATION.is_match(statement) {
            return self.read_constraint(statement);
        }
        let mut words = statement.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
        let section = words.next().unwrap_or_default().to_lowercase();
        ensure!(
            ["int", "bin", "free"].contains(&&*section),
            "`{statement}` is neither a constraint nor int, bin or free"
        );
        for name in words {
            ensure!(NAME.is_match(name), "`{name}` is not a variable's name");
            let variable = self.declare(name);
            match &*section {
                "int" => variable.integer = true,
                "bin" => *variable = Variable::new(name, Values::Binary),
                _ => variable.lower = None,
            }
        }
        Ok(())
    }

    fn read_constraint(&mut self, statement: &str) -> Result<()> {
        let (label, body) =
            statement.split_once(':').map_or((None, statement), |(label, body)| (Some(label.trim()), body));
        ensure!(label.is_none_or(|label| NAME.is_match(label)), "`{statement}` has a malformed label");
        let sides: Vec<&str> = RELATION.split(body).collect();
        ensure!(
            (2..=3).contains(&sides.len()) && sides.iter().all(|side| !side.trim().is_empty()),
            "`{statement}` is incomplete"
        );
        for (pair, symbol) in sides.windows(2).zip(RELATION.find_iter(body)) {
            let ((mut terms, left), (moved, right)) = (self.sum(pair[0])?, self.sum(pair[1])?);
            let constant_first = terms.is_empty();
            for (name, factor) in moved {
                *terms.entry(name).or_default() -= factor;
            }
            terms.retain(|_, factor| *factor != 0.0);
            let relation = match symbol.as_str() {
                "=" => Relation::Equal,
                symbol if symbol.contains(['<', '≤']) => Relation::AtMost,
                _ => Relation::AtLeast,
            };
            let row = Row { terms, relation, bound: right - left };
            self.add(if constant_first { row.negated() } else { row }, label.is_none());
        }
        Ok(())
    }

    /// An unlabelled limit on one variable is a bound, so it can lower the default bound of 0.
    fn add(&mut self, row: Row, may_be_bound: bool) {
        if let (true, 1, Some((name, factor))) = (may_be_bound, row.terms.len(), row.terms.first_key_value()) {
            let (relation, limit) =
                (if *factor > 0.0 { row.relation } else { row.relation.flipped() }, row.bound / factor);
            if relation == Relation::AtLeast && limit < 0.0 {
                let variable = self.declare(name);
                // Any other bound is the writer's own, and still holds.
                if variable.lower.is_none_or(|lower| lower == 0.0) && !variable.is_binary() {
                    variable.lower = Some(limit).filter(|limit| *limit > -INFINITE);
                    return;
                }
            }
            if relation == Relation::AtMost && limit >= INFINITE {
                return;
            }
        }
        self.rows.push(row);
    }
}

fn statements(text: &str) -> Result<Vec<String>> {
    ensure!(text.len() <= MAX_TEXT_BYTES, "the text is past the limit of {} KiB", MAX_TEXT_BYTES >> 10);
    Ok(COMMENT
        .replace_all(text, " ")
        .split(';')
        .map(str::trim)
        .filter(|text| !text.is_empty())
        .map(String::from)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{SeedableRng, seq::IndexedRandom};

    #[test]
    fn spellings_of_one_program_read_alike() {
        let plain = Lp::parse("max: 3x + 5y; 2x + 8y <= 35; y >= 3; int x;").unwrap();
        assert_eq!(plain.solve().unwrap().value, 30.625);
        for text in [
            "/* profit; */ Maximize: +3 x + 5*y;\n c1: 2 x + 8 y =< 35; // wood\n 3 <= y;\n INT x",
            "max: 3x + 2y + 3y; 2x + 5 < 40 - 8y; y ≥ 0.3e1; int x;;",
        ] {
            assert_eq!(Lp::parse(text).unwrap(), plain, "{text}");
        }
    }

    #[test]
    fn bounds_ranges_and_sections_have_lp_solves_meaning() {
        for (text, optimum) in [
            ("min: x; x >= -5;", -5.0),
            ("min: x; low: x >= -5;", 0.0),
            ("min: x; bin x; x >= -5;", 0.0),
            ("min: x; x >= -5; bin x;", 0.0),
            ("min: x; x >= -2; x >= -5;", -2.0),
            ("min: x; x >= -5; x >= -2;", -2.0),
            ("min: x + 7; low: x >= -5; free x;", 2.0),
            ("max: x - y; 2 <= x + y <= 8; x <= 1e30;", 8.0),
            ("max: 2a + b; bin a, b;", 3.0),
        ] {
            assert_eq!(Lp::parse(text).unwrap().solve().unwrap().value, optimum, "{text}");
        }
    }

    #[test]
    fn what_is_not_a_linear_program_is_refused() {
        for text in
            ["", "42", "max: x y;", "max: x*y;", "max: x; x <=;", "max: x; x + <= 3;", "max: x; min: y;", "max: x^2;"]
        {
            assert!(Lp::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn random_text_is_refused_or_solved_without_a_panic() {
        let pieces =
            ["x", "y", "3", "1e999", "0", "+", "-", "<=", "=", ">", ";", ";", " ", "int ", ":", "*", "é", "/*", "."];
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let texts = (0..4000).map(|i| (0..i % 9).map(|_| *pieces.choose(&mut random).unwrap()).collect::<String>());
        let solved = texts.filter_map(|text| Lp::parse(&format!("min: x{text}")).ok()?.solve().ok());
        assert!(solved.inspect(|optimum| assert!(optimum.value.is_finite())).count() > 100);
    }
}
