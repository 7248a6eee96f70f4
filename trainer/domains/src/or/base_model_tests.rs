//! How a given problem gets its base model, and what that then rules out.

use super::{
    tests::{domain_with, settings, verdict, with_program},
    *,
};
use crate::{
    base_model::{Evidence, Search, examine},
    data::Label,
    earnings::{grade, group, restated, suggestible_judge},
};

const FLEET: &str = "A firm hires vans and trucks, at $40 and $90 each. They carry 2 and 5 tons, and 60 tons must go. \
    There are 25 vans and 14 trucks. What is the least cost?";
/// Twelve trucks, whether or not vehicles are whole. The limits of 25 and 14 are slack.
const LABEL: f64 = 1080.0;
const ROWS: &str = "m += 2*x + 5*y >= 60\nm += x <= 25\nm += y <= 14";

fn large(format: Format) -> Settings {
    settings(format, Verifier::Reference)
}

fn domain_for(text: &str, label: Option<f64>) -> OperationsResearch {
    domain_with(large(Format::Python), vec![GivenProblem::new(text, label.map(Label::Optimum))])
}

fn program(category: &str, rows: &str) -> String {
    format!(
        "```python\nm = LpProblem(\"m\", LpMinimize)\nx = LpVariable(\"x\", 0, cat=\"{category}\")  # Number of vans\n\
         y = LpVariable(\"y\", cat=\"{category}\")  # the number of trucks\nm += 40*x + 90*y\n{rows}\n```\nThat is all."
    )
}

fn search(domain: &OperationsResearch, replies: &[String]) -> Search {
    examine(domain, 0, replies).unwrap()
}

fn context_from(domain: &OperationsResearch, replies: &[String]) -> Box<dyn Context> {
    domain.modelled_context(0, &search(domain, replies).outcome.unwrap()).unwrap()
}

fn condition(words: &str, code: &str) -> String {
    format!("Condition: {words}\n```python\n{code}\n```")
}

#[test]
fn only_a_whole_program_that_reaches_the_label_becomes_the_base_model() {
    let domain = domain_for(FLEET, Some(LABEL));
    let wrong = [
        (program("Integer", &ROWS.replace(">= 60", ">= 60 + 5")), "comes to 1170, which is not the label"),
        (program("Integer", "m += 2*x + 5*y >= 60\nm += y <= 14  # and 25 vans"), "no use of the problem's 25"),
        (program("Integer", &(ROWS.replace(">=", "<=") + "\nm += y >= 0")), "optimum is 0"),
        (program("Integer", "m += LpSum(x)"), "NameError"),
        ("```python\nprint(1080)\n```".into(), "solves no model"),
    ];
    let mut replies: Vec<String> = wrong.iter().map(|(reply, _)| reply.clone()).collect();
    let reasons = search(&domain, &replies).outcome.unwrap_err().join("\n");
    for (_, cause) in wrong {
        assert!(reasons.contains(cause), "{cause}: {reasons}");
    }

    replies.push(program("Integer", ROWS));
    let model = search(&domain, &replies).outcome.unwrap();
    assert_eq!((model.evidence, model.answer.as_str()), (Evidence::Label, "1080"));
    assert_eq!(model.program, "min: 40x + 90y; 2x + 5y >= 60; x <= 25; y <= 14; int x, y;");
    assert_eq!(model.meanings[0], ("x".into(), "the number of vans".into()));
    assert!(!format!("{:?}", domain.modelling_prompt(0)).contains("1080"));
}

#[test]
fn a_sampled_program_ends_where_it_solves_and_may_describe_a_variable_in_the_texts_words() {
    let domain = domain_for(FLEET, Some(LABEL));
    let begun =
        " LpMinimize)\nx = LpVariable('x', 0)  # Vans\ny = LpVariable('y', 0)  # not negative\nm += 40*x + 90*y";
    let model = search(&domain, &[format!("{begun}\n{ROWS}\nstatus = m.solve()\nprint(LpValue(")]).outcome.unwrap();
    assert_eq!(model.meanings, [("x".to_string(), "the amount of Vans".to_string())]);

    let cut_off = search(&domain, &[format!("{begun}\n{ROWS}")]).outcome.unwrap_err();
    assert_eq!(cut_off, ["it ends before its program does"]);
}

#[test]
fn a_context_without_its_model_gets_no_question_and_is_posed_bare() {
    let domain = domain_for(FLEET, Some(LABEL));
    let context = domain.context(0, None, 0).unwrap();
    assert!(context.prompt(Reader::Policy).is_empty() && context.prompt(Reader::Outsider).is_empty());
    assert!(context.asking_prompt(&Ask("at-most".into()), Reader::Policy, 0).unwrap().is_none());
    let whole = condition("Hire at most 10 trucks.", &program("Integer", "m += y <= 10\nm.solve()"));
    assert!(verdict(&*context, &whole).contains("no base model"));
    assert!(context.bare().unwrap().is_some());
}

#[test]
fn with_its_model_a_context_has_ideas_a_changed_optimum_and_the_audit_by_restatement() {
    let domain = domain_for(FLEET, Some(LABEL));
    let context = context_from(&domain, &[program("Integer", ROWS)]);
    let prompt = context.asking_prompt(&Ask("at-least".into()), Reader::Policy, 0).unwrap().unwrap();
    assert!(prompt.last_text().contains("Idea: the number of"), "{prompt:?}");

    for (words, code, expected) in [
        ("Hire at most 10 trucks.", "m += y <= 10", "valid written 1100"),
        ("Hire at most 10 trucks (y).", "m += y <= 10", "valid written 1100"),
        ("Vehicles are limited by the available inventory.", "pass", "does not change"),
        ("Hire at most 13 trucks.", "m += y <= 13", "does not change"),
        ("Keep y at 10 or less.", "m += y <= 10", "speaks of y"),
        ("Keep 3y at 30 or less.", "m += y <= 10", "speaks of y"),
        ("Keep the trucks (y + 0) at 10 or less.", "m += y <= 10", "speaks of y"),
        ("Pay less.", "m.constraints.clear()\nm += x >= 1", "loosens"),
    ] {
        let verdict = verdict(&*context, &condition(words, code));
        assert!(verdict.contains(expected), "{words}: {verdict}");
    }

    let question = context.validate(&condition("Hire at most 10 trucks.", "m += y <= 10")).unwrap().unwrap();
    let asked = format!("{:?}", question.audit.as_ref().unwrap().restatement.as_ref().unwrap().prompt);
    assert!(asked.contains("y is the number of trucks") && !asked.contains("y <= 10"));
    assert!(restated(&question, "Allowed: y <= 10\nExtra cost: 0").is_ok());
    assert!(restated(&question, "Allowed: x <= 10\nExtra cost: 0").is_err());
}

#[test]
fn a_question_must_not_depend_on_wholeness_that_neither_label_nor_text_settles() {
    // Eleven trucks leave 5 tons, which is two and a half vans.
    let eleven = condition("Hire at most 11 trucks.", "m += y <= 11");
    let outcome = |text: &str, category: &str| {
        let domain = domain_for(text, Some(LABEL));
        verdict(&*context_from(&domain, &[program(category, ROWS)]), &eleven)
    };
    let says_whole = format!("{FLEET} Vehicles come in whole numbers.");
    for (text, category) in [(FLEET, "Integer"), (FLEET, "Continuous"), (&says_whole, "Continuous")] {
        assert!(outcome(text, category).contains("depends on how"), "{category}");
    }
    for ending in ["They need not be integers.", "Round to the nearest whole number.", "Non-integer amounts will do."] {
        assert!(outcome(&format!("{FLEET} {ending}"), "Integer").contains("depends on how"), "{ending}");
    }
    assert_eq!(outcome(&says_whole, "Integer"), "valid written 1100");
}

#[test]
fn a_question_must_not_depend_on_a_slack_constraint_that_the_programs_dispute() {
    let domain = domain_for(&format!("{FLEET} Vehicles come in whole numbers."), Some(LABEL));
    let swapped = program("Integer", "m += 2*x + 5*y >= 60\nm += x <= 14\nm += y <= 25").replace('x', "vans");
    let context = context_from(&domain, &[program("Integer", ROWS), swapped]);
    let outcome = |most: u32| {
        verdict(&*context, &condition(&format!("Hire at most {most} trucks."), &format!("m += y <= {most}")))
    };
    assert_eq!(outcome(10), "valid written 1100");
    assert!(outcome(4).contains("depends on how"), "20 vans are allowed in only one reading");
}

#[test]
fn a_dispute_over_an_unused_price_or_over_what_a_variable_counts_shows_too() {
    let domain = domain_for(&format!("{FLEET} Vehicles come in whole numbers."), Some(LABEL));
    let right = program("Integer", ROWS);
    let lines: Vec<&str> = right.lines().collect();
    let reordered = [&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat().join("\n");
    let mispriced = right.replace("40*x", "40*x + 7*x");
    let mislabelled = right.replace("vans", "lorries").replace("trucks", "vans").replace("lorries", "trucks");
    for (other, expected) in [(reordered, "valid written 1100"), (mispriced, "depends on"), (mislabelled, "depends on")]
    {
        let context = context_from(&domain, &[right.clone(), other]);
        let verdict = verdict(&*context, &condition("Hire at most 10 trucks.", "m += y <= 10"));
        assert!(verdict.contains(expected), "{verdict}");
    }
}

#[test]
fn a_number_of_the_text_cannot_stand_in_for_another_that_was_left_out() {
    let outcome = |text: &str, rows: &str| search(&domain_for(text, Some(LABEL)), &[program("Integer", rows)]).outcome;
    let without_vans = "m += 2*x + 5*y >= 60\nm += y <= 14";
    assert!(outcome(&FLEET.replace("25 vans", "20 vans"), without_vans).unwrap_err()[0].contains("problem's 20"));
    let with_share = format!("{FLEET} At most 35% may be vans.");
    assert!(outcome(&with_share, &format!("{ROWS}\nm += x <= .35*(x + y)")).is_ok());
}

#[test]
fn agreement_is_scored_against_a_label_and_stands_in_for_a_missing_one() {
    let right = program("Integer", ROWS);
    let wrong = program("Integer", &ROWS.replace(">= 60", ">= 60 + 5"));
    let mostly_wrong = [wrong.clone(), wrong.clone(), wrong.clone(), right.clone()];
    let labelled = search(&domain_for(FLEET, Some(LABEL)), &mostly_wrong);
    assert_eq!((labelled.outcome.unwrap().answer.as_str(), labelled.agreement_was_right), ("1080", Some(false)));

    let unlabelled = domain_for(FLEET, None);
    let agreed = search(&unlabelled, &mostly_wrong);
    assert_eq!((agreed.outcome.unwrap().evidence, agreed.agreement_was_right), (Evidence::Agreement, None));
    assert!(search(&unlabelled, &[wrong.clone(), wrong, right.clone(), right]).outcome.is_err());
}

#[test]
fn a_given_program_keeps_its_bounds_its_constant_and_its_awkward_names() {
    let pulp = "import pulp\np = pulp.LpProblem('p', pulp.LpMinimize)\n\
        a = pulp.LpVariable('heat change', -5, 8)  # the change in heat\n\
        t = pulp.LpVariable.dicts('in', [(0, 1)], 2, 9, 'Integer')\nm = pulp.LpVariable('m', 1)  # must be large\n\
        p += 3*a + t[0, 1] + m + 100\np += a + m >= -3";
    for format in [Format::Python, Format::Lp] {
        let (domain, context) = with_program(large(format), "A kiln.", pulp);
        let model = domain.given_model(0).unwrap().unwrap().unwrap();
        let problem = OperationsResearch::modelled_problem(&domain.given[0], &model).unwrap();
        assert_eq!((problem.optimum.value, &problem.amounts[..]), (89.0, &["the change in heat".to_string()][..]));
        let added = if format == Format::Python { "m += heat_change >= 1" } else { "heat_change >= 1;" };
        assert_eq!(verdict(&*context, &condition("Heat must rise by 1.", added)), "valid written 106");
        assert!(context.prompt(Reader::Policy).messages.last().unwrap().content.contains("heat_change = -5"));
    }
}

#[test]
fn a_given_program_that_contradicts_its_label_is_not_used() {
    let program = Some("max: 2x; x <= 3;".into());
    let domain = domain_with(
        large(Format::Lp),
        vec![GivenProblem { program, ..GivenProblem::new("A.", Some(Label::Optimum(8.0))) }],
    );
    assert!(domain.given_model(0).unwrap().unwrap().unwrap_err().contains("not the record's answer"));
}

#[test]
fn a_relaxation_is_graded_only_where_whole_and_continuous_variables_agree() {
    let relaxation = Some("// x: the amount of tea\n// y: the amount of jam\nmax: 3x + y; 2x + y <= 9;".into());
    let domain =
        domain_with(large(Format::Python), vec![GivenProblem { relaxation, ..GivenProblem::new("A shop.", None) }]);
    let context = domain.modelled_context(0, &domain.given_model(0).unwrap().unwrap().unwrap()).unwrap();
    assert!(context.bare().unwrap().is_none(), "its optimum is 13.5 or 13");
    for (code, expected) in
        [("m += x <= 3", "valid written 12"), ("m += x <= 4", "depends on"), ("m += y >= 2", "depends on")]
    {
        let verdict = verdict(&*context, &condition("Less tea.", code));
        assert!(verdict.contains(expected), "{code}: {verdict}");
    }
}

#[test]
fn big_m_and_the_worked_example_follow_a_given_problems_scale() {
    let base =
        "// x: the dollars in bonds\n// y: the dollars in shares\nmax: 0.02x + 0.07y; x + y <= 150000; y <= 90000;";
    let (_, context) = with_program(large(Format::Python), "A fund.", base);
    let ask =
        |kind: &str| format!("{:?}", context.asking_prompt(&Ask(kind.into()), Reader::Policy, 0).unwrap().unwrap());
    assert!(ask("minimum-batch").contains("<= 10000000*t"));
    assert!(ask("piecewise-cost").contains("taken off the objective") && !ask("piecewise-cost").contains("surcharge"));
}

#[test]
fn a_model_without_the_whole_numbers_that_its_text_demands_is_wrong_and_has_no_vote() {
    let attempt = |category: &str, more: &str| {
        let reply = program(category, &format!("{ROWS}\n{more}\nm.solve()"));
        reply.replace("```python\n", "```python\nfrom pulp import *\n")
    };
    for (sentence, earned_if_continuous) in [
        ("The numbers of vehicles must be integers.", 0.0),
        ("Vehicles are indivisible.", 0.0),
        ("Hire in whole units, and round your answer to the nearest dollar.", 0.0),
        ("", 1.0),
        ("Your answer should be an integer.", 1.0),
        ("The numbers need not be integers.", 1.0),
        ("The loads are a list of integers.", 1.0),
    ] {
        let context = domain_for(&format!("{FLEET} {sentence}"), Some(LABEL)).context(0, None, 0).unwrap();
        let bare = context.bare().unwrap().unwrap();
        let earned = ["Integer", "Continuous"].map(|category| grade(&bare, &attempt(category, "")).score);
        assert_eq!(earned, [Some(1.0), Some(earned_if_continuous)], "{sentence}");
    }

    // With eleven trucks, whole vans cost 1110, and two and a half would cost 1090.
    let domain = domain_for(&format!("{FLEET} Vehicles come in whole numbers."), Some(LABEL));
    let context = context_from(&domain, &[program("Integer", ROWS)]);
    let question = context.validate(&condition("Hire at most 11 trucks.", "m += y <= 11")).unwrap().unwrap();
    let [whole, continuous] = ["Integer", "Continuous"].map(|category| attempt(category, "m += y <= 11"));
    let (grades, ambiguity) = group(&question, &[&continuous, &continuous, &whole], &suggestible_judge(|_| false));
    assert_eq!(Vec::from_iter(grades.iter().flat_map(|grade| grade.score)), [0.0, 0.0, 1.0]);
    assert_eq!(ambiguity, None);
}
