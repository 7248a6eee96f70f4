//! Asks the backbone for a given problem's base model: a short program, with the words for each variable.

use super::{fenced, language};
use crate::{Prompt, or::Format};

patterns! {
    BEGINS_ANEW = r"\A[^`]*```\w";
    /// The model is whole once it is solved. What follows only prints, and often fails or is cut off.
    PROGRAM = r"(?ms)```\w*\n(.*?)(?:```|^\w[\w.= ]*solve\()";
}

struct Example {
    problem: &'static str,
    pulp: &'static str,
    lp_text: &'static str,
}

/// One has whole numbers and the other has not, so that neither is copied blindly.
const EXAMPLES: [Example; 2] = [
    Example {
        problem: "A dairy blends skimmed milk at $0.6 a litre with cream at $2.5 a litre. It needs at least 120 litres, \
            and at least 15% of the blend must be cream. There are 40 litres of cream. What is the least cost?",
        pulp: r#"m = LpProblem("m", LpMinimize)
x = LpVariable("x", 0)  # the litres of skimmed milk
y = LpVariable("y", 0)  # the litres of cream
m += 0.6*x + 2.5*y
m += x + y >= 120
m += y >= 0.15*(x + y)
m += y <= 40"#,
        lp_text: "// x: the litres of skimmed milk\n// y: the litres of cream\n\
            min: 0.6x + 2.5y; x + y >= 120; y >= 0.15x + 0.15y; y <= 40;",
    },
    Example {
        problem: "A port sends crews to docks X, Y and Z, which earn $70, $90 and $40 for each crew. X and Y together \
            take at most 30 crews, and Z at most 18. Twice the crews at X must exceed those at Y by at least 12. Z needs \
            at least three times as many as Y. Crews come in whole numbers. What is the most that the port can earn?",
        pulp: r#"m = LpProblem("m", LpMaximize)
x = LpVariable("x", 0, cat="Integer")  # the number of crews at dock X
y = LpVariable("y", 0, cat="Integer")  # the number of crews at dock Y
z = LpVariable("z", 0, cat="Integer")  # the number of crews at dock Z
m += 70*x + 90*y + 40*z
m += x + y <= 30
m += z <= 18
m += 2*x - y >= 12
m += z >= 3*y"#,
        lp_text: "// x: the number of crews at dock X\n// y: the number of crews at dock Y\n\
            // z: the number of crews at dock Z\n\
            max: 70x + 90y + 40z; x + y <= 30; z <= 18; 2x - y >= 12; z >= 3y; int x, y, z;",
    },
];

pub fn chat(problem: &str, format: Format) -> Prompt {
    let instructions = format!(
        "You write the model of an optimization problem, in {}. Reply exactly as in the examples: the program alone, \
         with a comment that says what each variable counts, and with every constraint that the problem states.",
        language(format)
    );
    let examples = EXAMPLES.map(|example| {
        let program = if format == Format::Python { example.pulp } else { example.lp_text };
        (example.problem.into(), fenced(program, format))
    });
    // A reply that is begun does not think, and cannot open with prose.
    Prompt::with_examples(&instructions, examples, problem).with_prefill(opening(format))
}

fn opening(format: Format) -> &'static str {
    if format == Format::Python { "```python\nm = LpProblem(\"m\"," } else { "```lp\n" }
}

/// `reply` goes on from the opening, unless it starts a program of its own. `None` if the program does not end.
pub fn code_of(reply: &str, format: Format) -> Option<String> {
    let whole = if BEGINS_ANEW.is_match(reply) { reply.into() } else { format!("{}{reply}", opening(format)) };
    PROGRAM.captures(&whole).map(|found| found[1].into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::or::{legend::named, program, reply, tests::sandbox};

    #[test]
    fn each_example_is_one_model_in_both_formats_with_every_variable_described() {
        for (example, optimum) in EXAMPLES.iter().zip([106.2, 2940.0]) {
            let models = [(example.pulp, Format::Python), (example.lp_text, Format::Lp)].map(|(code, format)| {
                let (model, found) =
                    program::run(&reply::with_solve(code.into(), format), format, &sandbox()).unwrap().unwrap();
                assert!((found.value - optimum).abs() < 1e-6, "{}", found.value);
                assert_eq!(named(code, example.problem, &model).1.len(), model.variables.len());
                model
            });
            assert_eq!(models[0].same_model(&models[1], &models[1].variables), Ok(()));
        }
    }
}
