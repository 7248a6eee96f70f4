//! From outcomes to each player's ratings, with intervals.
//!
//! A bootstrap over each author's problems shows how much the choice of problems matters. It shows nothing where all
//! outcomes are alike, as in 0 of 3, so an interval also covers draws from the posterior.

use crate::rasch::{Fit, Table};
use anyhow::{Context, Result, ensure};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use stretch_domains::data::Outcome;

const MAX_PLAYERS: usize = 5000;
const RESAMPLES: u64 = 1000;
const POINTS_PER_LOGIT: f64 = 400.0 / std::f64::consts::LN_10;
/// With fewer valid problems, resampling them understates the doubt in an author's rating.
const FEW_PROBLEMS: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Scale {
    pub prior_sd: f64,
    /// The player whose solve rating is 1500. Without one, the mean is.
    pub anchor: Option<String>,
}

impl Default for Scale {
    fn default() -> Self {
        Self { prior_sd: 3.0, anchor: None }
    }
}

impl Scale {
    pub fn check(&self) -> Result<()> {
        ensure!(
            (0.01..=100.0).contains(&self.prior_sd),
            "the prior's sd must be from 0.01 to 100, not {}",
            self.prior_sd
        );
        Ok(())
    }
}

type Interval = Option<[f64; 2]>;

#[derive(Serialize)]
pub struct Standing {
    pub solve: Option<f64>,
    pub author: Option<f64>,
    pub composite: Option<f64>,
    pub solve_interval: Interval,
    pub author_interval: Interval,
    pub composite_interval: Interval,
    /// By the composite, or by the solve rating where nobody has one.
    pub rank: Option<usize>,
    pub rank_range: Option<[usize; 2]>,
    pub attempts: usize,
    pub solved: usize,
    pub valid_problems: usize,
}

#[derive(Serialize)]
pub struct Difficulty {
    pub author: String,
    pub problem: String,
    pub rating: f64,
}

#[derive(Serialize)]
pub struct Ratings {
    pub players: BTreeMap<String, Standing>,
    pub problems: Vec<Difficulty>,
    #[serde(flatten)]
    pub scale: Scale,
    pub notes: Vec<String>,
}

/// Solve, author and composite ratings, and the rank.
type Figures = [Option<f64>; 4];

struct Field<'a> {
    names: Vec<&'a str>,
    table: Table,
    /// By player: attempts and successes, and the problems that count for it as their author.
    tallies: Vec<(usize, usize)>,
    authored: Vec<Vec<usize>>,
    /// Problems that are resampled among themselves.
    strata: Vec<Vec<usize>>,
    anchor: Option<usize>,
}

fn mean(weighted: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (sum, weight) = weighted.fold((0.0, 0.0), |(sum, all), (value, weight)| (sum + weight * value, all + weight));
    (weight > 0.0).then(|| sum / weight)
}

/// The central 95%.
fn interval(mut values: Vec<f64>) -> Interval {
    values.sort_by(f64::total_cmp);
    let tail = values.len() / 40;
    Some([*values.get(tail)?, values[values.len() - 1 - tail]])
}

fn union(one: Interval, other: Interval) -> Interval {
    [one, other].into_iter().flatten().reduce(|[low, high], [lower, higher]| [low.min(lower), high.max(higher)])
}

/// By Box and Muller's method.
fn normal(random: &mut impl Rng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}

/// From Laplace's approximation to the posterior.
fn drawn(fit: &Fit, spreads: &Fit, seed: u64) -> Fit {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut around = |centres: &[f64], spreads: &[f64]| {
        centres.iter().zip(spreads).map(|(centre, spread)| centre + spread * normal(&mut random)).collect()
    };
    Fit {
        abilities: around(&fit.abilities, &spreads.abilities),
        difficulties: around(&fit.difficulties, &spreads.difficulties),
    }
}

impl Field<'_> {
    fn rating(&self, fit: &Fit) -> impl Fn(f64) -> f64 {
        let solvers =
            fit.abilities.iter().zip(&self.tallies).map(|(ability, tally)| (*ability, f64::from(tally.0 > 0)));
        let anchor = self.anchor.map(|player| fit.abilities[player]).or_else(|| mean(solvers)).unwrap_or(0.0);
        move |logit| 1500.0 + POINTS_PER_LOGIT * (logit - anchor)
    }

    fn figures(&self, fit: &Fit, copies: &[f64]) -> Vec<Figures> {
        let rating = self.rating(fit);
        let of_player = |player: usize| {
            let solve = (self.tallies[player].0 > 0).then(|| rating(fit.abilities[player]));
            let author = mean(self.authored[player].iter().map(|own| (rating(fit.difficulties[*own]), copies[*own])));
            [solve, author, solve.zip(author).map(|(solve, author)| (solve + author) / 2.0), None]
        };
        let mut all: Vec<Figures> = (0..self.names.len()).map(of_player).collect();
        let ranked_by = if all.iter().any(|figures| figures[2].is_some()) { 2 } else { 0 };
        let mut order: Vec<f64> = all.iter().filter_map(|figures| figures[ranked_by]).collect();
        order.sort_by(|a, b| b.total_cmp(a));
        for figures in &mut all {
            // Ratings that differ only by rounding are a tie.
            figures[3] = figures[ranked_by].map(|own| 1.0 + order.partition_point(|other| *other > own + 1e-4) as f64);
        }
        all
    }

    fn resampled(&self, fit: &Fit, prior_sd: f64, seed: u64) -> Result<Vec<Figures>> {
        let (mut copies, mut random) = (vec![0.0; fit.difficulties.len()], ChaCha8Rng::seed_from_u64(seed));
        for stratum in &self.strata {
            stratum.iter().for_each(|_| copies[stratum[random.random_range(0..stratum.len())]] += 1.0);
        }
        Ok(self.figures(&self.table.fit(fit.clone(), &copies, prior_sd, 1e-4)?, &copies))
    }

    fn notes(&self, authors: &BTreeSet<&str>) -> Vec<String> {
        let (mut groups, mut notes) = (BTreeMap::<usize, Vec<&str>>::new(), Vec::new());
        let players = || self.names.iter().enumerate();
        for (player, name) in players().filter(|(player, _)| self.tallies[*player].0 > 0) {
            groups.entry(self.table.group[player]).or_default().push(name);
        }
        if groups.len() > 1 {
            let listed: Vec<_> = groups.values().map(|names| names.join(", ")).collect();
            notes.push(format!(
                "The solvers fall into {} groups with no problem in common, so only the prior compares them: {}.",
                groups.len(),
                listed.join("; ")
            ));
        }
        let mut note = |applies: &dyn Fn(usize, &str) -> bool, what: &str| {
            let names: Vec<_> =
                players().filter(|(player, name)| applies(*player, name)).map(|(_, name)| *name).collect();
            notes.extend((!names.is_empty()).then(|| format!("{what}: {}.", names.join(", "))));
        };
        let valid = |player: usize| self.authored[player].len();
        note(
            &|player, _| valid(player) == 0 && !authors.is_empty(),
            "No valid problem, and so no author or composite rating",
        );
        note(&|player, _| self.tallies[player].0 == 0, "No scored attempt, and so no solve or composite rating");
        note(
            &|player, _| (1..FEW_PROBLEMS).contains(&valid(player)),
            "So few valid problems that the intervals may be too narrow",
        );
        notes
    }
}

/// `entrants` are listed even without an outcome. An author's own problems and unscored attempts are missing data.
pub fn rate(outcomes: &[Outcome], entrants: &[String], scale: &Scale) -> Result<Ratings> {
    scale.check()?;
    let authors = outcomes.iter().map(|outcome| &outcome.author).chain(entrants).map(String::as_str);
    let authors: BTreeSet<&str> = authors.filter(|name| !name.is_empty()).collect();
    let solvers = outcomes.iter().map(|outcome| outcome.solver.as_str());
    let names: Vec<&str> = solvers.chain(authors.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect();
    ensure!(names.len() <= MAX_PLAYERS, "there are {} players, and the limit is {MAX_PLAYERS}", names.len());
    let player = |name: &str| names.binary_search(&name).ok();

    let (mut problems, mut tallies) = (BTreeMap::<_, (bool, Vec<_>)>::new(), vec![(0, 0); names.len()]);
    for outcome in outcomes.iter().filter(|outcome| outcome.solver != outcome.author) {
        let Some((solver, right)) = player(&outcome.solver).zip(outcome.correct) else { continue };
        let (overruled, attempts) = problems.entry((&outcome.author, &outcome.problem)).or_default();
        *overruled |= outcome.overruled;
        attempts.push((solver, f64::from(right)));
        tallies[solver] = (tallies[solver].0 + 1, tallies[solver].1 + usize::from(right));
    }
    let (mut authored, mut strata) = (vec![Vec::new(); names.len()], BTreeMap::<_, Vec<usize>>::new());
    for (index, ((author, _), (overruled, attempts))) in problems.iter_mut().enumerate() {
        // Sums then do not depend on the order of the rows.
        attempts.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        strata.entry((*author, *overruled)).or_default().push(index);
        player(author).filter(|_| !*overruled).into_iter().for_each(|author| authored[author].push(index));
    }
    let anchor = scale.anchor.as_deref().map(|name| {
        player(name)
            .filter(|player| tallies[*player].0 > 0)
            .with_context(|| format!("the anchor `{name}` is no solver"))
    });
    let (ids, attempts): (Vec<_>, _) = problems.into_iter().map(|(id, (_, attempts))| (id, attempts)).unzip();
    let (table, strata, anchor) =
        (Table::new(names.len(), attempts), strata.into_values().collect(), anchor.transpose()?);
    let field = Field { names, table, tallies, authored, strata, anchor };

    let once = vec![1.0; ids.len()];
    let fit = field.table.fit(field.table.start(), &once, scale.prior_sd, 1e-8)?;
    let resamples = (0..RESAMPLES).into_par_iter().map(|seed| field.resampled(&fit, scale.prior_sd, seed));
    let (resamples, rating) = (resamples.collect::<Result<Vec<_>>>()?, field.rating(&fit));
    let spreads = field.table.spreads(&fit, scale.prior_sd);
    let draws: Vec<_> =
        (0..RESAMPLES).into_par_iter().map(|seed| field.figures(&drawn(&fit, &spreads, seed), &once)).collect();
    let standing = |(player, [solve, author, composite, rank]): (usize, Figures)| {
        let [solve_interval, author_interval, composite_interval, ranks] = std::array::from_fn(|figure| {
            let over =
                |samples: &[Vec<Figures>]| interval(samples.iter().filter_map(|all| all[player][figure]).collect());
            union(over(&resamples), over(&draws))
        });
        let standing = Standing {
            solve,
            author,
            composite,
            solve_interval,
            author_interval,
            composite_interval,
            rank: rank.map(|rank| rank as usize),
            rank_range: ranks.map(|range| range.map(|rank| rank as usize)),
            attempts: field.tallies[player].0,
            solved: field.tallies[player].1,
            valid_problems: field.authored[player].len(),
        };
        (field.names[player].into(), standing)
    };
    let difficulty = |((author, problem), logit): ((&String, &String), &f64)| Difficulty {
        author: author.clone(),
        problem: problem.clone(),
        rating: rating(*logit),
    };
    Ok(Ratings {
        players: field.figures(&fit, &once).into_iter().enumerate().map(standing).collect(),
        problems: ids.into_iter().zip(&fit.difficulties).map(difficulty).collect(),
        scale: scale.clone(),
        notes: field.notes(&authors),
    })
}
