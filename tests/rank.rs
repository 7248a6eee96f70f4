use crate::support::Lab;
use serde_json::Value;

const ROWS: &str =
    "solver,author,problem,correct\nb,a,1,1\nc,a,1,1\nb,a,2,0\nc,a,2,0\na,b,1,1\nc,b,1,0\na,c,1,1\nb,c,1,1\n";

fn ratings(lab: &Lab, rows: &str, flags: &str) -> Value {
    lab.write("rows.csv", rows);
    serde_json::from_str(&lab.run(&format!("rank rows.csv --json {flags}"))).unwrap()
}

#[test]
fn problems_that_all_or_none_solved_stay_finite_and_the_anchor_is_1500() {
    let lab = Lab::new();
    let plain = ratings(&lab, ROWS, "");
    let rating = |ratings: &Value, name: &str, role: &str| ratings["players"][name][role].as_f64().unwrap();
    assert!((["a", "b", "c"].map(|name| rating(&plain, name, "solve")).iter().sum::<f64>() - 4500.0).abs() < 1e-6);
    assert!(
        plain["problems"].as_array().unwrap().iter().all(|problem| problem["rating"].as_f64().unwrap().abs() < 3000.0)
    );
    let anchored = ratings(&lab, ROWS, "--anchor c");
    assert_eq!(rating(&anchored, "c", "solve"), 1500.0);
    let lead = |ratings| rating(ratings, "a", "author") - rating(ratings, "c", "solve");
    assert!((lead(&plain) - lead(&anchored)).abs() < 1e-6);
}

#[test]
fn own_problems_unscored_rows_and_the_files_layout_change_nothing() {
    let lab = Lab::new();
    let rows = ROWS.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n").replace("solver", "Solver");
    let saved = format!("Results\n\n{rows}\na,a,2,1\nb,c,9,\n").replace(',', ";");
    assert_eq!(ratings(&lab, &saved, ""), ratings(&lab, ROWS, ""));
}

#[test]
fn separate_groups_and_authors_without_a_valid_problem_are_named() {
    let rows = "solver,author,problem,correct,overruled\na,x,1,1,0\nb,x,1,0,0\nc,y,1,1,1\nd,y,1,0,1\n";
    let found = ratings(&Lab::new(), rows, "");
    let notes = found["notes"].to_string();
    assert!(
        notes.contains("2 groups") && notes.contains("a, b; c, d") && notes.contains("rating: a, b, c, d, y."),
        "{notes}"
    );
    assert!(found["players"]["y"]["author"].is_null() && found["players"]["x"]["author"].is_f64());
    assert!(found["players"]["c"]["solve"].as_f64() > found["players"]["d"]["solve"].as_f64());
}

#[test]
fn names_that_read_alike_are_warned_of() {
    let lab = Lab::new();
    lab.write("rows.csv", "solver,author,problem,correct\na,é,1,1\ne\u{301}.,a,1,0");
    lab.says(0, "rank rows.csv", "their encoding or a full stop");
}

#[test]
fn bad_rows_and_flags_are_refused_with_the_cause() {
    let lab = Lab::new();
    for (rows, flags, cause) in [
        ("solver,author,problem,correct\na,b,1,0.5", "", "line 2: its `correct` is \"0.5\""),
        ("solver,author,problem,correct\na,b,1,1\nB,a,1,0", "", "differ only in case"),
        ("solver,author,problem\na,b,1", "", "no `correct` column"),
        ("solver,author,problem,correct\na,a,1,1", "", "no scored attempt"),
        (ROWS, "--prior-sd NaN", "from 0.01 to 100"),
        (ROWS, "--anchor z", "`z` is no solver"),
    ] {
        lab.write("rows.csv", rows);
        lab.says(2, &format!("rank rows.csv {flags}"), cause);
    }
}

#[test]
fn few_attempts_that_all_ended_alike_leave_a_wide_interval() {
    let lab = Lab::new();
    let rows = |solver: &str| format!("{solver},,1,0\n{solver},,2,0\n{solver},,3,0\n");
    let found = ratings(&lab, &format!("solver,author,problem,correct\n{}{}", rows("a"), rows("b")), "");
    let [low, high]: [f64; 2] = serde_json::from_value(found["players"]["a"]["solve_interval"].clone()).unwrap();
    assert!(low < 1300.0 && high > 1700.0, "{low} to {high}");
    assert!(lab.run("rank rows.csv --anchor a").contains("1500 (by definition)"));
}
