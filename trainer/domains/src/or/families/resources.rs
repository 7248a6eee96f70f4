//! Families with one variable for each item, and one constraint for each resource.

use super::{Draft, dollars, list, variable_names};
use crate::or::lp::{Relation::*, Values};

const PRODUCTS: [&str; 12] =
    ["chairs", "tables", "desks", "lamps", "beds", "doors", "boxes", "stools", "frames", "benches", "shelves", "gates"];
const MATERIALS: [&str; 6] = ["labor", "wood", "steel", "paint", "glue", "power"];
const FOODS: [&str; 12] =
    ["rice", "beans", "milk", "fish", "bread", "corn", "cheese", "soup", "pasta", "tofu", "oats", "beef"];
const NUTRIENTS: [&str; 6] = ["protein", "iron", "fiber", "calcium", "zinc", "energy"];
const GOODS: [&str; 12] =
    ["books", "radios", "tents", "clocks", "maps", "ropes", "pans", "coats", "boots", "fans", "rugs", "drums"];
const ORES: [&str; 12] =
    ["sand", "clay", "ash", "slag", "chalk", "gravel", "shale", "marl", "grit", "silt", "tuff", "loam"];
const MINERALS: [&str; 6] = ["silica", "lime", "carbon", "copper", "nickel", "sulfur"];

impl Draft<'_> {
    /// Two items at size 0, twelve at the largest. Returns their names, their variables and their prices.
    fn items(
        &mut self,
        words: &[&'static str],
        values: Values,
        amount: &str,
    ) -> (Vec<&'static str>, Vec<String>, Vec<f64>) {
        let count = 2 + 2 * self.size;
        let (items, names, prices) =
            (self.pick(words, count), variable_names(count), self.numbers(count, 2..=9 + 8 * self.size));
        self.declare(&names, values, &prices);
        if values != Values::Binary {
            self.amounts = items.iter().map(|item| format!("the {amount} of {item}")).collect();
        }
        (items, names, prices)
    }

    /// One resource at size 0, six at the largest, with each item's use of it.
    fn resources(&mut self, words: &[&'static str], items: usize) -> Vec<(&'static str, Vec<f64>)> {
        self.pick(words, 1 + self.size).into_iter().map(|word| (word, self.numbers(items, 2..=9))).collect()
    }

    fn stock(&mut self) -> f64 {
        self.number(20 * (1 + self.size)..=60 * (1 + self.size))
    }

    pub fn production(&mut self) {
        let (items, names, profits) = self.items(&PRODUCTS, Values::Integer, "number");
        let (made, profits) =
            (list(names.iter().zip(&items).map(|(name, item)| format!("{name} {item}"))), dollars(&profits));
        self.model.maximise = true;
        self.say([
            format!("A shop makes {made}, which earn {profits} each."),
            format!("A factory builds {made} at a profit of {profits} apiece."),
            format!("We produce {made}. Their unit profits are {profits}."),
        ]);
        for (material, uses) in self.resources(&MATERIALS, names.len()) {
            let stock = self.stock();
            self.limit(&names, &uses, AtMost, stock);
            let uses = list(uses);
            self.say([
                format!("They use {uses} units of {material}, out of {stock}."),
                format!("There are {stock} units of {material}, and they need {uses} each."),
            ]);
        }
        self.say(["Maximize profit in whole units.".into(), "Find the most profit from whole units.".into()]);
    }

    pub fn diet(&mut self) {
        let (items, names, prices) = self.items(&FOODS, Values::Continuous, "amount");
        let (eaten, prices) =
            (list(names.iter().zip(&items).map(|(name, item)| format!("{name} kg of {item}"))), dollars(&prices));
        self.say([
            format!("A diet has {eaten}, at {prices} a kg."),
            format!("A cook buys {eaten}, which cost {prices} per kg."),
            format!("A canteen serves {eaten}. The prices per kg are {prices}."),
        ]);
        for (nutrient, contents) in self.resources(&NUTRIENTS, names.len()) {
            let need = self.stock();
            self.limit(&names, &contents, AtLeast, need);
            let contents = list(contents);
            self.say([
                format!("A kg gives {contents} units of {nutrient}, and at least {need} are needed."),
                format!("We need {need} units of {nutrient} or more; a kg has {contents}."),
            ]);
        }
        self.say(["Minimize cost.".into(), "Find the lowest cost.".into()]);
    }

    pub fn knapsack(&mut self) {
        let once = self.size > 0;
        let (items, names, values) = self.items(&GOODS, if once { Values::Binary } else { Values::Integer }, "number");
        let lots = names
            .iter()
            .zip(&items)
            .map(|(name, item)| format!("{name} {}{item}", if once { "crates of " } else { "" }));
        let (packed, values) = (list(lots), dollars(&values));
        self.model.maximise = true;
        self.say([
            format!("A van carries {packed}, worth {values} each."),
            format!("A trader packs {packed}, which sell for {values} apiece."),
            format!("We load {packed}. Their values are {values}."),
        ]);
        for unit in ["kg", "liters"].into_iter().take(1 + self.size / 3) {
            let sizes = self.numbers(names.len(), 2..=9);
            let room =
                if once { (sizes.iter().sum::<f64>() * self.number(4..=7) / 10.0).round() } else { self.stock() };
            self.limit(&names, &sizes, AtMost, room);
            let sizes = list(sizes);
            self.say([
                format!("They take {sizes} {unit}, and the limit is {room}."),
                format!("Only {room} {unit} fit; each is {sizes} {unit}."),
            ]);
        }
        let rule =
            if once { "if there is only one crate of each kind, to take whole or leave" } else { "in whole units" };
        self.say([format!("Maximize value {rule}."), format!("Find the most value {rule}.")]);
    }

    pub fn blending(&mut self) {
        let (items, names, prices) = self.items(&ORES, Values::Continuous, "amount");
        let (mixed, prices) =
            (list(names.iter().zip(&items).map(|(name, item)| format!("{name} tons of {item}"))), dollars(&prices));
        let total = self.number(8..=20 * (1 + self.size));
        self.limit_total(&names, Equal, total);
        self.say([
            format!("A plant mixes {mixed}, at {prices} a ton, into exactly {total} tons."),
            format!("A blend of exactly {total} tons has {mixed}, which cost {prices} per ton."),
            format!("We combine {mixed}. The prices per ton are {prices}, and the mix must weigh {total} tons."),
        ]);
        for (mineral, contents) in self.resources(&MINERALS, names.len()) {
            let need =
                (contents.iter().sum::<f64>() / contents.len() as f64 * total * self.number(7..=10) / 10.0).floor();
            self.limit(&names, &contents, AtLeast, need);
            let contents = list(contents);
            self.say([
                format!("A ton has {contents} kg of {mineral}, and at least {need} kg are needed."),
                format!("The mix needs {need} kg of {mineral} or more; a ton gives {contents}."),
            ]);
        }
        self.say(["Minimize cost.".into(), "Find the lowest cost.".into()]);
    }
}
