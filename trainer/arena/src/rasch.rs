//! The joint Rasch fit: P(correct) = sigmoid(ability - difficulty), with one normal prior on every parameter.

use anyhow::{Result, bail};

const MAX_SWEEPS: usize = 20_000;

/// In logits.
#[derive(Clone)]
pub struct Fit {
    pub abilities: Vec<f64>,
    pub difficulties: Vec<f64>,
}

pub struct Table {
    solvers: usize,
    /// For each problem, its attempts as the solver, and 1 if it was right.
    attempts: Vec<Vec<(usize, f64)>>,
    /// For each solver, the lowest solver that shared problems link it to.
    pub group: Vec<usize>,
}

/// Newton's step, damped as the logistic loss needs it to be for every step to descend.
fn step(slope: f64, curvature: f64) -> f64 {
    (slope / curvature).abs().ln_1p().copysign(slope)
}

impl Table {
    /// Every problem has an attempt.
    pub fn new(solvers: usize, attempts: Vec<Vec<(usize, f64)>>) -> Self {
        let mut group: Vec<usize> = (0..solvers).collect();
        let root = |group: &mut [usize], mut solver: usize| {
            while group[solver] != solver {
                group[solver] = group[group[solver]];
                solver = group[solver];
            }
            solver
        };
        for pair in attempts.iter().flat_map(|attempts| attempts.windows(2)) {
            let (one, other) = (root(&mut group, pair[0].0), root(&mut group, pair[1].0));
            group[one.max(other)] = one.min(other);
        }
        (0..solvers).for_each(|solver| group[solver] = root(&mut group, solver));
        Self { solvers, attempts, group }
    }

    pub fn start(&self) -> Fit {
        Fit { abilities: vec![0.0; self.solvers], difficulties: vec![0.0; self.attempts.len()] }
    }

    /// Steps on each difficulty, then on each ability. Returns the longest step.
    fn sweep(&self, fit: &mut Fit, copies: &[f64], precision: f64) -> f64 {
        let odds: Vec<f64> = fit.abilities.iter().map(|ability| ability.exp()).collect();
        let mut pulls: Vec<_> = fit.abilities.iter().map(|ability| (-precision * ability, precision)).collect();
        let mut longest = 0f64;
        for ((attempts, difficulty), copies) in self.attempts.iter().zip(&mut fit.difficulties).zip(copies) {
            if *copies == 0.0 {
                continue;
            }
            let chances = |difficulty: f64| {
                let (hardness, odds) = (difficulty.exp(), &odds);
                attempts.iter().map(move |&(solver, right)| (solver, right, odds[solver] / (odds[solver] + hardness)))
            };
            let (slope, curvature) = chances(*difficulty)
                .fold((-precision * *difficulty, precision), |(s, c), (_, right, p)| {
                    (s + p - right, c + p * (1.0 - p))
                });
            let change = step(slope, curvature);
            (*difficulty, longest) = (*difficulty + change, longest.max(change.abs()));
            for (solver, right, p) in chances(*difficulty) {
                pulls[solver] = (pulls[solver].0 + copies * (right - p), pulls[solver].1 + copies * p * (1.0 - p));
            }
        }
        for (ability, change) in fit.abilities.iter_mut().zip(pulls.into_iter().map(|(s, c)| step(s, c))) {
            (*ability, longest) = (*ability + change, longest.max(change.abs()));
        }
        longest
    }

    /// Moving a whole group changes only the prior, which sweeps would take very long to settle.
    fn centre(&self, fit: &mut Fit, copies: &[f64]) {
        let abilities = fit.abilities.iter_mut().zip(&self.group).map(|(value, group)| (value, *group, 1.0));
        let problems = fit.difficulties.iter_mut().zip(&self.attempts).zip(copies);
        let problems = problems.map(|((value, attempts), copies)| (value, self.group[attempts[0].0], *copies));
        let (all, mut sums): (Vec<_>, _) = (abilities.chain(problems).collect(), vec![(0.0, 0.0); self.solvers]);
        for (value, group, weight) in &all {
            sums[*group] = (sums[*group].0 + weight * **value, sums[*group].1 + weight);
        }
        all.into_iter().for_each(|(value, group, _)| *value -= sums[group].0 / sums[group].1);
    }

    /// The posterior's standard deviation for each parameter, with the others held at `fit`.
    pub fn spreads(&self, fit: &Fit, prior_sd: f64) -> Fit {
        let mut abilities = vec![prior_sd.powi(-2); self.solvers];
        let mut difficulties = vec![prior_sd.powi(-2); self.attempts.len()];
        for (problem, attempts) in self.attempts.iter().enumerate() {
            for &(solver, _) in attempts {
                let chance = 1.0 / (1.0 + (fit.difficulties[problem] - fit.abilities[solver]).exp());
                abilities[solver] += chance * (1.0 - chance);
                difficulties[problem] += chance * (1.0 - chance);
            }
        }
        let spreads = |curvatures: Vec<f64>| curvatures.into_iter().map(|curvature| curvature.powf(-0.5)).collect();
        Fit { abilities: spreads(abilities), difficulties: spreads(difficulties) }
    }

    /// The likeliest parameters, where each problem counts as so many `copies` of itself.
    pub fn fit(&self, mut fit: Fit, copies: &[f64], prior_sd: f64, tolerance: f64) -> Result<Fit> {
        for _ in 0..MAX_SWEEPS {
            let longest = self.sweep(&mut fit, copies, prior_sd.powi(-2));
            self.centre(&mut fit, copies);
            if longest < tolerance {
                return Ok(fit);
            }
        }
        bail!("the fit does not settle, since the players have too few problems in common; try a lower --prior-sd")
    }
}
