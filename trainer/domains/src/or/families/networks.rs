//! Families whose variables link places, people or periods.

use super::{Draft, dollars, list, variable_names};
use crate::or::lp::{Relation::*, Values};

const TOWNS: [&str; 10] =
    ["Rome", "Paris", "Oslo", "Berlin", "Madrid", "Vienna", "Dublin", "Prague", "Lisbon", "Athens"];

fn column(grid: &[Vec<String>], index: usize) -> Vec<String> {
    grid.iter().map(|row| row[index].clone()).collect()
}

impl Draft<'_> {
    /// Declares xIJ for each row and column, and states its cost in a sentence for each row.
    fn grid(
        &mut self,
        (rows, row_word): (usize, &str),
        (columns, column_word): (usize, &str),
        values: Values,
    ) -> Vec<Vec<String>> {
        let row = |i: usize| {
            let names: Vec<String> = (1..=columns).map(|j| format!("x{i}{j}")).collect();
            let costs = self.numbers(columns, 2..=9 + 8 * self.size);
            self.declare(&names, values, &costs);
            self.sentences.push(format!("For {row_word} {i} the costs are {}, by {column_word}.", dollars(&costs)));
            names
        };
        (1..=rows).map(row).collect()
    }

    fn two_depots(&mut self) {
        let (towns, names, costs) = (self.pick(&TOWNS, 2), variable_names(2), self.numbers(2, 2..=9));
        let (stocks, need) = (self.numbers(2, 8..=19), self.number(10..=20));
        self.declare(&names, Values::Continuous, &costs);
        self.amounts = towns.iter().map(|town| format!("the load from {town}")).collect();
        self.limit_total(&names, AtLeast, need);
        for (name, stock) in names.chunks(1).zip(&stocks) {
            self.limit_total(name, AtMost, *stock);
        }
        let (sent, costs, stocks) =
            (format!("x tons from {} and y tons from {}", towns[0], towns[1]), dollars(&costs), list(stocks));
        self.say([
            format!(
                "A store gets {sent}, at {costs} a ton. It needs at least {need} tons, and the depots hold {stocks}."
            ),
            format!(
                "Trucks bring {sent}, which cost {costs} per ton. Demand is {need} tons or more. Supplies are {stocks}."
            ),
            format!(
                "To deliver at least {need} tons, we ship {sent}. The rates are {costs}, and the stocks are {stocks}."
            ),
        ]);
        self.say(["Minimize cost.".into(), "Find the lowest cost.".into()]);
    }

    pub fn transport(&mut self) {
        if self.size == 0 {
            return self.two_depots();
        }
        let count = 1 + self.size;
        self.say([
            format!("A firm ships goods from {count} depots to {count} stores; xIJ is the tons that depot I sends to store J, and costs are per ton."),
            format!("Let xIJ be the tons moved from depot I to store J, for {count} depots and {count} stores. Each ton has a cost."),
            format!("There are {count} depots and {count} stores. Freight is paid by the ton, and xIJ tons go from depot I to store J."),
        ]);
        let grid = self.grid((count, "depot"), (count, "store"), Values::Continuous);
        let (stocks, needs) = (self.numbers(count, 30..=70), self.numbers(count, 15..=50));
        for index in 0..count {
            self.limit_total(&grid[index], AtMost, stocks[index]);
            self.limit_total(&column(&grid, index), AtLeast, needs[index]);
        }
        let (stocks, needs) = (list(stocks), list(needs));
        self.say([
            format!("The depots hold {stocks} tons, and the stores need at least {needs}. Minimize cost."),
            format!("Demands of {needs} tons must be covered from stocks of {stocks}. Find the lowest cost."),
        ]);
    }

    pub fn assignment(&mut self) {
        let count = (2 + self.size).min(6);
        self.say([
            format!("A manager gives {count} jobs to {count} workers; xIJ is 1 if worker I does job J, and 0 if not."),
            format!("Match {count} workers with {count} jobs. The binary xIJ says whether worker I takes job J."),
            format!("There are {count} workers and {count} jobs. Let xIJ be 1 when job J goes to worker I, else 0."),
        ]);
        let grid = self.grid((count, "worker"), (count, "job"), Values::Binary);
        for index in 0..count {
            self.limit_total(&grid[index], Equal, 1.0);
            self.limit_total(&column(&grid, index), Equal, 1.0);
        }
        self.say([
            "Each worker does exactly one job, and each job has exactly one worker. Minimize cost.".into(),
            "Find the cheapest one-to-one matching.".into(),
        ]);
    }

    pub fn scheduling(&mut self) {
        let (periods, length) = (3 + 2 * self.size, 2 + self.size / 2);
        let (names, wages, needs) =
            (variable_names(periods), self.numbers(periods, 3..=9 + 8 * self.size), self.numbers(periods, 3..=20));
        self.declare(&names, Values::Integer, &wages);
        for (period, need) in needs.iter().enumerate() {
            let on_duty: Vec<String> =
                (0..length).map(|ago| names[(period + periods - ago) % periods].clone()).collect();
            self.limit_total(&on_duty, AtLeast, *need);
        }
        let (starting, wages, needs) = (list(&names), dollars(&wages), list(needs));
        self.say([
            format!("A ward's cycle of {periods} periods repeats. In them {starting} nurses start work, and stay for {length} periods in a row."),
            format!("Guards work {length} consecutive periods of a repeating {periods}-period cycle; {starting} of them begin in each period."),
            format!("A desk runs on a loop of {periods} periods. A shift lasts {length} periods, and {starting} clerks begin one in each period."),
        ]);
        self.say([
            format!("A shift costs {wages}, by its start. The periods need at least {needs} people. Minimize cost with whole numbers of people."),
            format!("At least {needs} people must be on duty. By starting period, a person is paid {wages}. Find the lowest cost in whole people."),
        ]);
    }

    pub fn facility_location(&mut self) {
        let (sites, towns) = ((2 + self.size).min(6), 1 + self.size);
        self.say([
            format!("A firm may open any of {sites} sites to serve {towns} towns. yI is 1 if site I opens, else 0; xIJ is the tons that it sends to town J, at a cost per ton."),
            format!("Choose among {sites} sites for {towns} towns. The binary yI opens site I, and xIJ tons go from site I to town J, paid by the ton."),
            format!("There are {sites} possible sites and {towns} towns. Let yI be 1 for an open site I and 0 otherwise, and xIJ its tons for town J. Each ton has a cost."),
        ]);
        let grid = self.grid((sites, "site"), (towns, "town"), Values::Continuous);
        let (fees, sizes, needs) =
            (self.numbers(sites, 40..=300), self.numbers(sites, 30..=90), self.numbers(towns, 10..=35));
        let open: Vec<String> = (1..=sites).map(|site| format!("y{site}")).collect();
        self.declare(&open, Values::Binary, &fees);
        for ((sent, open), size) in grid.iter().zip(open.chunks(1)).zip(&sizes) {
            self.limit(&[sent, open].concat(), &[vec![1.0; towns], vec![-size]].concat(), AtMost, 0.0);
        }
        for (town, need) in needs.iter().enumerate() {
            self.limit_total(&column(&grid, town), AtLeast, *need);
        }
        let (fees, sizes, needs) = (dollars(&fees), list(sizes), list(needs));
        self.say([
            format!("Opening costs {fees}. Open sites can send {sizes} tons, closed ones nothing. The towns need at least {needs}. Minimize cost."),
            format!("Demands of {needs} tons must be covered. Only open sites send anything, up to {sizes} tons, for fees of {fees}. Find the lowest total cost."),
        ]);
    }
}
