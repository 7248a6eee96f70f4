//! Ratings as a table, for a terminal and as CSV.

use anyhow::Result;
use stretch_arena::{Ratings, Standing};
use stretch_domains::printable;

/// A spreadsheet must not take a name for a formula.
pub fn cell(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() }
}

/// Those without a rank come last, by their solve rating.
fn in_order(ratings: &Ratings) -> Vec<(&String, &Standing)> {
    let mut players: Vec<_> = ratings.players.iter().collect();
    let key = |standing: &Standing| (standing.rank.unwrap_or(usize::MAX), -standing.solve.unwrap_or(f64::MIN));
    players.sort_by(|(_, a), (_, b)| key(a).0.cmp(&key(b).0).then(key(a).1.total_cmp(&key(b).1)));
    players
}

fn figures(standing: &Standing) -> [(Option<f64>, Option<[f64; 2]>); 3] {
    [
        (standing.composite, standing.composite_interval),
        (standing.solve, standing.solve_interval),
        (standing.author, standing.author_interval),
    ]
}

pub fn as_csv(ratings: &Ratings) -> Result<String> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    let ranged =
        ["rank", "composite", "solve", "author"].map(|name| ["", "_low", "_high"].map(|end| format!("{name}{end}")));
    csv.serialize(("player", ranged, ["attempts", "solved", "valid_problems"]))?;
    for (name, standing) in in_order(ratings) {
        let ranks = (standing.rank, [0, 1].map(|end| standing.rank_range.map(|range| range[end])));
        let ratings =
            figures(standing).map(|(value, interval)| (value, [0, 1].map(|end| interval.map(|ends| ends[end]))));
        csv.serialize((cell(name), ranks, ratings, standing.attempts, standing.solved, standing.valid_problems))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

pub fn as_text(ratings: &Ratings) -> String {
    let ranged = |(value, interval): (Option<f64>, Option<[f64; 2]>)| {
        value.zip(interval).map_or("-".into(), |(value, [low, high])| format!("{value:.0} ({low:.0} to {high:.0})"))
    };
    let row = |(name, standing): (&String, &Standing)| {
        let rank = ranged((
            standing.rank.map(|rank| rank as f64),
            standing.rank_range.map(|range| range.map(|end| end as f64)),
        ));
        let [composite, solve, author] = figures(standing).map(ranged);
        let (name, solved) =
            (printable(&name.replace(['\n', '\t'], " ")), format!("{}/{}", standing.solved, standing.attempts));
        [name, rank, composite, solve, author, solved, standing.valid_problems.to_string()]
    };
    let header = ["Player", "Rank", "Composite", "Solve", "Author", "Solved", "Valid problems"].map(String::from);
    let rows: Vec<_> = [header].into_iter().chain(in_order(ratings).into_iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(100);
    let widths: [usize; 7] = std::array::from_fn(width);
    let line = |row: &[String; 7]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}")).collect();
        cells.join("  ").trim_end().to_string()
    };
    let notes = ratings.notes.iter().map(|note| printable(note));
    let lines = rows
        .iter()
        .map(line)
        .chain([String::new(), "Ranges are 95% intervals, from a bootstrap over problems.".into()]);
    lines.chain(notes).map(|line| line + "\n").collect()
}
