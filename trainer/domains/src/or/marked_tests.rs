//! The large preset's Scaffolder: replies in marked parts, and the audit by restatement.

use super::{
    tests::{domain_with, settings, verdict, workshop},
    *,
};
use crate::earnings::restated;

fn marked(format: Format) -> OperationsResearch {
    domain_with(settings(format, Verifier::Reference), vec![])
}

fn reply(code: &str) -> String {
    format!("Sure! Here it is.\n\n**Condition:** Make three tables or more.\n\nAdd this:\n```\n{code}\n```\nDone.")
}

#[test]
fn a_whole_program_is_taken_where_it_only_adds_to_the_base() {
    let program = |wood: u32, rest: &str| {
        let variables = "x, y = (pulp.LpVariable(name, 0, cat='Integer') for name in 'xy')";
        format!(
            "import pulp\np = pulp.LpProblem('p', pulp.LpMaximize)\n{variables}\np += 3*x + 5*y\np += 2*x + 8*y <= {wood}\n{rest}"
        )
    };
    for (format, code, expected) in [
        (Format::Python, "m += y >= 3".into(), "valid written 30"),
        (Format::Python, program(35, "p += y >= 3\np.solve()"), "valid written 30"),
        (Format::Python, program(35, "p += y >= 3"), "valid written 30"),
        (Format::Python, program(35, ""), "does not change"),
        (Format::Python, program(40, "p += y >= 3"), "loosens"),
        (Format::Python, program(35, "p += y >= 3\np += 4*x + 5*y"), "changes the objective"),
        (Format::Python, program(35, "p += y >= 3").replace("'xy'", "'ab'"), "variable x is missing"),
        (Format::Lp, "min_tables: y >= 3;".into(), "valid written 30"),
        (Format::Lp, "max: 3x + 5y; 2x + 8y <= 35; y >= 3; int x, y;".into(), "valid written 30"),
        (Format::Lp, "max: 3x + 5y; 2x + 8y <= 35; y >= 3;".into(), "must be integer"),
    ] {
        let verdict = verdict(&*marked(format).context_of(workshop()), &reply(&code));
        assert!(verdict.contains(expected), "{code}: {verdict}");
    }
}

#[test]
fn the_learner_gets_the_condition_and_nothing_else_under_every_verifier() {
    for verifier in [Verifier::Reference, Verifier::Consensus, Verifier::Judge] {
        let domain = domain_with(settings(Format::Lp, verifier), vec![]);
        let question = domain.context_of(workshop()).validate(&reply("y >= 3;")).unwrap().unwrap();
        assert_eq!(question.text(), "A shop. Make three tables or more.");
        assert!(
            verdict(&*domain.context_of(workshop()), "Here is the modified problem.\n```\ny >= 3;\n```")
                .contains("Invalid")
        );
    }
}

#[test]
fn a_prompt_has_the_base_optimum_an_example_and_an_idea_whose_numbers_all_work() {
    let domain = marked(Format::Lp);
    let mut kinds = std::collections::BTreeSet::new();
    for key in 0..40 {
        let context = domain.context(0, None, key).unwrap();
        let origin = domain.origin(0, None, key).unwrap();
        let (chat, problem) = (context.prompt(Reader::Policy), origin.generated().unwrap());
        assert_eq!(chat, context.prompt(Reader::Policy));
        assert!(
            chat.messages[2].content.starts_with(&domain.opening()) && chat.messages[2].content.ends_with("```"),
            "{chat:?}"
        );
        assert!(
            chat.messages[3].content.contains(&format!("is now {}.", (problem.optimum.value * 100.0).round() / 100.0))
        );
        let kind = domain.settings.kinds[key as usize % domain.settings.kinds.len()];
        let Some(idea) = domain.draw_idea(problem, kind, &mut ChaCha8Rng::seed_from_u64(key)) else { continue };
        for number in idea.numbers {
            kinds.insert(domain.pose(problem, &idea.constraint.with_number(number).into()).unwrap().kind);
        }
    }
    assert!(kinds.len() >= 9, "{kinds:?}");
}

#[test]
fn a_restatement_passes_only_the_program_that_it_agrees_with() {
    let domain = marked(Format::Python);
    let batch = "t = LpVariable('t', cat='Binary')\nm += x <= 1000*t\nm += y >= 2*t";
    let surcharge = "t = LpVariable('t', 0)\nm += t >= x - 5\nm.objective -= 2*t";
    for (code, allowed, extra_cost, expected) in [
        ("m += y >= 3", "y >= 3", "0", "Ok"),
        ("m += y >= 3", "`2 < y <= 100`", "0", "Ok"),
        ("y.lowBound = 3", "y >= 3", "0", "Ok"),
        ("m += 3*x <= y", "x <= y * (1 - 2/3)", "0", "Ok"),
        (batch, "x == 0 or y >= 2", "0", "Ok"),
        (surcharge, "True", "2*max(0, x - 5)", "Ok"),
        ("m += y >= 3", "y >= 2", "0", "the words allow"),
        ("y.lowBound = 3", "y >= 2", "0", "the words allow"),
        ("m += y >= 3", "y >= 4", "0", "the words forbid"),
        ("m += y >= 3", "True", "0", "the words allow"),
        ("m += 10*x <= 20", "x <= 3", "0", "the words allow"),
        ("m += x <= 2\nm += 2*x <= 4", "x <= 3", "0", "the words allow"),
        ("m += y >= 3\nfor top in range(99): m += x + y <= 50 + top", "y >= 3", "0", "too many to audit"),
        // A limit that the words keep quiet about.
        ("m += y >= 3\nm += x <= 4", "y >= 3", "0", "the words allow"),
        (batch, "x == 0 or y >= 1", "0", "the words allow"),
        (surcharge, "True", "2*max(0, x - 6)", "differ on the cost"),
        ("m += y >= 3", "tables >= 3", "0", "cannot restate"),
        ("m += y >= 3", "y >= 3", "float('nan')", "cannot restate"),
        ("m += y >= 3", "yes, it is", "0", "cannot restate"),
    ] {
        let question = domain.context_of(workshop()).validate(&reply(code)).unwrap().unwrap();
        let audited = format!("Allowed: {allowed}\nExtra cost: {extra_cost}");
        let outcome = format!("{:?}", restated(&question, &audited));
        assert!(outcome.contains(expected), "{code} against {allowed}: {outcome}");
    }
}

#[test]
fn a_surcharge_is_an_extra_cost_where_cost_is_minimised_too() {
    let model = lp::Lp::parse("min: 2x + 7y; x + y >= 19; x <= 11;").unwrap();
    let problem = Problem::built_in("Depots.".into(), model, vec![]).unwrap();
    let (domain, code) = (marked(Format::Python), "t = LpVariable('t', 0)\nm += x <= t + 6\nm.objective += 3*t");
    let question = domain.context_of(Origin::Generated(problem)).validate(&reply(code)).unwrap().unwrap();
    let outcome = |cost: &str| restated(&question, &format!("Allowed: True\nExtra cost: {cost}"));
    assert_eq!(outcome("3*max(0, x - 6)"), Ok(()));
    assert!(format!("{:?}", outcome("3*x")).contains("extra cost 3*x"));
}

#[test]
fn an_audit_pair_has_one_paragraph_two_valid_programs_and_hides_both_from_the_auditor() {
    let domain = marked(Format::Python);
    for index in 0..11 {
        let AuditPair { context, matching, mismatched } = domain.audit_pair(index, index as u64).unwrap().unwrap();
        let [right, wrong] = [&matching, &mismatched].map(|reply| context.validate(reply).unwrap().unwrap());
        assert_eq!(right.prompt, wrong.prompt);
        assert_eq!(right.audit.unwrap().restatement.unwrap().prompt, wrong.audit.unwrap().restatement.unwrap().prompt);
        assert_ne!(verdict(&*context, &matching), verdict(&*context, &mismatched));
    }
}

#[test]
fn a_question_grows_by_a_condition_that_changes_its_own_optimum() {
    let formal = domain_with(settings(Format::Lp, Verifier::Solver), vec![]);
    for domain in [formal, marked(Format::Lp)] {
        let text_of = |code: &str| match domain.has_marked_parts() {
            true => reply(code).replace("three tables", "so many"),
            false => code.into(),
        };
        let first = domain.context_of(workshop());
        let earlier = first.validate(&text_of("y >= 3;")).unwrap().unwrap();
        let grown = first.grown(&text_of("y >= 3;"), "").unwrap().unwrap();
        // With three tables there is wood for five chairs, so this is new to the first problem alone.
        assert!(verdict(&*first, &text_of("x <= 5;")).starts_with("valid"));
        assert!(verdict(&*grown, &text_of("x <= 5;").replace("so many", "some")).contains("does not change"));
        let further = text_of("x <= 2;").replace("so many", "some");
        assert!(verdict(&*grown, &further).ends_with(" 23"));
        assert!(grown.validate(&further).unwrap().unwrap().text().starts_with(earlier.text()));
    }
}

#[test]
fn an_unaided_prompt_has_the_best_plan_in_place_of_the_idea() {
    let context = marked(Format::Lp).context_of(workshop());
    let [aided, unaided] = [Reader::Policy, Reader::Unaided].map(|reader| format!("{:?}", context.prompt(reader)));
    assert!(aided.contains("Idea:") && !unaided.contains("Idea:") && unaided.contains("x = 17"));
}
