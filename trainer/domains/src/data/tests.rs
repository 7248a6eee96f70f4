use super::*;
use anyhow::Result;
use serde_json::json;
use std::{fs, path::Path, sync::Arc};
use stretch_loopback::{Response, Server};

fn with_file<T>(name: &str, bytes: impl AsRef<[u8]>, read: impl Fn(&Path) -> Result<T>) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    read(&folder.path().join(name)).map_err(|error| format!("{error:#}"))
}

fn problems(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<GivenProblem>, String> {
    with_file(name, bytes, |path| read_problems(path, &[]))
}

fn expected() -> Vec<GivenProblem> {
    [("Café; a, b\nc?", Some(Label::Optimum(1.5))), ("B", None), ("C", Some(Label::NoOptimum))]
        .map(|(question, answer)| GivenProblem::new(question, answer))
        .into()
}

#[test]
fn problems_read_alike_in_every_format_however_the_file_was_saved() {
    let files = [
        (
            "a.txt",
            "{\"question\": \"Café; a, b\\nc?\", \"answer\": 1.5}\n{\"id\": NaN, \"problem\": 2, \"text\": \"B\"}\n{\"question\": \"C\", \"answer\": \"infeasible\"}",
        ),
        (
            "a.json",
            "[\n{\"Problem \": \" Café; a, b\\nc?\", \"ANSWER\": \" 1.5 \"},\n{\"7\": {\"text\": \"B\"}}, {\"en_question\": \"C\", \"en_answer\": \"No Best Solution\"}]",
        ),
        (
            "a.json",
            r#"{"1": {"document": "Café; a, b\nc?", "answer": [1.5], "x": {"a": 1, "A": 2}}, "2": {"document": "B", "answer": -9999}, "3": {"document": "C", "answer": "Unbounded"}}"#,
        ),
        (
            "a.json",
            r#"{"description": "Ours", "data": [{"question": "Café; a, b\nc?", "answer": 1.5}, "B", {}, {"question": "C", "answer": "infeasible"}]}"#,
        ),
        ("a.csv", "id,question,answer\n1,\"Café; a, b\nc?\",[1.5]\n,,\n2,B,\n3,C,infeasible,,"),
        ("a.CSV", "sep=;\nQuestion;Optimal value\n\"Café; a, b\nc?\";1,5\nB;-99999\n;\nC;INFEASIBLE"),
        ("a", "QUESTION\tANSWER\n\"Café; a, b\nc?\"\t1.5\nB\tn/a\nC\tno solution"),
    ];
    for (name, clean) in files {
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
        for variant in
            [clean.into(), utf16, windows.into_bytes(), format!("Our problems, 2nd try\n\n{clean}").into_bytes()]
        {
            assert_eq!(problems(name, &variant), Ok(expected()), "{}", String::from_utf8_lossy(&variant));
        }
    }
}

#[test]
fn parquet_reads_like_the_rest_and_a_damaged_file_is_an_error() {
    use ::parquet::{data_type::ByteArrayType, file::writer::SerializedFileWriter, schema::parser::parse_message_type};
    let schema = parse_message_type("message m { required binary Question; required binary answer (UTF8); }");
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for cells in [["Café; a, b\nc?", "B", "C"], ["1.5", "", "infeasible"]] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&cells.map(Into::into), None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    assert_eq!(problems("a.parquet", &bytes), Ok(expected()));
    assert!(problems("a.parquet", &bytes[..bytes.len() - 20]).unwrap_err().contains("a.parquet"));
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    let long = format!("question\n{}", "x".repeat(5 << 20));
    let many = format!("[{}0]", "0,".repeat(1_000_000));
    for (name, bytes, cause) in [
        (
            "a.jsonl",
            &b"{\"question\": \"A\"}\n\n{\"task\": \"B\", \"id\": 2}"[..],
            "line 3: there is no `question` column",
        ),
        ("a.jsonl", b"Title\n{\"question\": \"A\"}\n{\"question\": \"B\"\n{\"question\": \"C\"}", "line 3 is not JSON"),
        ("a.jsonl", b"question\": \"A\"}\n{\"question\": \"B\"}", "line 1 is not JSON"),
        ("a.jsonl", b"{\"question\": \"A\", \"Question\": \"B\"}", "twice"),
        ("a.jsonl", b"{\"question\": \"A\", \"answer\": \"1,234\"}", "1,234"),
        ("a.jsonl", b"{\"question\": \"A\", \"answer\": [1, 2]}", "list of 2"),
        ("a.jsonl", b"{\"question\": \"caf\xe9\"}", "UTF-8"),
        ("a.csv", b"Title\ntask;result\nA;1", "The columns found are: task, result"),
        ("a.csv", b"question,answer\n\"A\nB\",1\n\nC,many", "line 5: its answer"),
        ("a.csv", b"question,answer\nA, and more,1", "line 2 has 3 cells"),
        ("a.csv", b"answer,question\n1,\"A\n2,B\n", "line 2 opens a quotation mark"),
        ("a.tsv", b"question\tanswer\n\"A\t1\nA 12\" pipe\t3", "line 2 opens a quotation mark"),
        ("a.json", b"{\"question\": [\"A\", \"B\"]}", "not text"),
        ("a.csv", b"question,answer\n,1", "line 2: its question is empty"),
        ("a.csv", long.as_bytes(), "limit of 4 MiB"),
        ("a.csv", b"\n", "no records"),
        ("a.csv", b"question,answer\nA,1\nB,2\nGrand total:,3", "line 4: it is a row of totals"),
        ("a.jsonl", br#"{"question": "Which?", "choices": ["1", "2"]}"#, "--columns question=COLUMN+choices"),
        ("a.json", many.as_bytes(), "limit of 1000000 records"),
    ] {
        let message = problems(name, bytes).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn other_column_names_can_be_given_and_a_missing_answer_column_is_named() {
    let (file, renamings) = ("task,result\nA,2", ["question=Task", "answer=result"].map(|text| text.parse().unwrap()));
    let read = |renamings| with_file("a.csv", file, |path| read_labelled_problems(path, renamings));
    assert_eq!(read(&renamings).unwrap()[0].optimum(), Some(2.0));
    assert!(read(&renamings[..1]).unwrap_err().contains("found are: task, result"));
}

#[test]
fn published_layouts_give_the_whole_problem_and_its_label() {
    const WHOLE: &str = "Ann has 9 pens.\nHow many is twice that?";
    let (lead, ask) = WHOLE.split_once('\n').unwrap();
    let chat = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": WHOLE}]);
    for file in [
        json!({"Body": lead, "Question": ask, "Answer": 18}),
        json!({"context": lead, "question": ask, "answer": ["18"], "options": []}),
        json!({"prompt": chat, "reward_model": {"ground_truth": "18"}}),
        json!({"prompt": format!("Think hard. {WHOLE} Use a box."), "problem": WHOLE, "results": {"Pens": "18"}}),
        json!({"problem": "Pen counting", "prompt": WHOLE, "answer": 18}),
        json!({"question": {"4": WHOLE, "7": null}, "answer": {"4": 18, "7": null}, "tags": {"4": [], "7": ["gone"]}}),
        json!({"columns": ["question", "answer"], "index": [0], "data": [[WHOLE, 18]]}),
    ] {
        let as_maths = with_file("a.json", file.to_string(), |path| read_math_problems(path, &[], true));
        assert_eq!(as_maths, Ok(vec![MathProblem { question: WHOLE.into(), answer: Some("18".into()) }]), "{file}");
        let as_or = GivenProblem::new(WHOLE, Some(Label::Optimum(18.0)));
        assert_eq!(problems("a.json", file.to_string()), Ok(vec![as_or]), "{file}");
    }
}

#[test]
fn columns_can_be_joined_and_nested() {
    let columns = ["question=stem+options", "answer=key.letter"].map(|text| Renaming::joining(text).unwrap());
    let file = r#"{"stem": "Which?", "options": ["A) 1", "B) 2"], "key": {"letter": "B"}}"#;
    let read = with_file("a.jsonl", file, |path| read_math_problems(path, &columns, true));
    assert_eq!(read, Ok(vec![MathProblem { question: "Which?\nA) 1\nB) 2".into(), answer: Some("B".into()) }]));
}

#[test]
fn a_label_of_mathematics_keeps_its_text() {
    let labels = |name, file: &str| {
        let read = with_file(name, file, |path| read_math_problems(path, &[], true)).unwrap();
        read.into_iter().flat_map(|problem| problem.answer).collect::<Vec<_>>()
    };
    assert_eq!(labels("a.csv", "question,answer\nRoots?,\"4,7\"\nE?,2.718"), ["4,7", "2.718"]);
    assert_eq!(labels("a.csv", "question;answer\nHalf?;2,5\nCost?;1.200"), ["2.5", "1200"]);
    assert_eq!(labels("a.csv", "question;answer\nRoots?;4,7\nSide?;x"), ["4,7", "x"]);
    let lines =
        "{\"question\": \"A\", \"answer\": 123456789012345678901234}\n{\"question\": \"B\", \"answer\": [1, \"x\"]}";
    assert_eq!(labels("a.jsonl", lines), ["123456789012345678901234", "1, x"]);
}

#[test]
fn a_users_own_table_has_its_header_in_the_first_full_row() {
    for file in [",word,size\n0,ox,2\n1,cat,3", "Animals;;\n;word;size\n0;ox;2\n1;cat;3", "word\tsize\nox\t2\ncat\t3"] {
        let expected = [r#"{"word":"ox","size":"2"}"#, r#"{"word":"cat","size":"3"}"#];
        assert_eq!(with_file("a.csv", file, read_values).unwrap(), expected, "{file}");
    }
}

#[test]
fn numbers_are_read_as_spreadsheets_write_them() {
    let read = |text: &str| numbers::number(&json!(text)).ok();
    let written = ["$1,200", "1,200.0", "1.200,0", "1200,00", " 1.2e3 ", "1,2E+03", "1\u{a0}200,0"];
    assert_eq!(written.map(read), [Some(1200.0); 7]);
    assert_eq!(["0,125", "1,200,000", "1,200", "inf", "1,2,3"].map(read), [Some(0.125), Some(1.2e6), None, None, None]);
}

#[test]
fn a_tables_other_numbers_say_what_its_marks_mean() {
    let optima = |last: &str| {
        let read = problems("a.csv", format!("question;answer\nA 5\" pipe;12.500\nB;{last}\n;\n"));
        read.map(|all| all.iter().filter_map(GivenProblem::optimum).collect::<Vec<_>>()).ok()
    };
    assert_eq!(optima("2,5\nC;10,333"), Some(vec![12500.0, 2.5, 10.333]));
    assert_eq!([optima("2.5"), optima("10,333")], [Some(vec![12.5, 2.5]), None]);
    assert_eq!(optima("1,260.5\nC;10,333"), Some(vec![12.5, 1260.5, 10333.0]));
}

#[test]
fn a_folder_of_problems_has_its_numbers_in_the_question() {
    let folder = tempfile::tempdir().unwrap();
    for (name, optimum) in [("b", 0), ("a", 3)] {
        let problem = folder.path().join(name);
        fs::create_dir(&problem).unwrap();
        fs::write(problem.join("description.txt"), format!("Pack {name}.\r\n")).unwrap();
        fs::write(problem.join("sample.json"), json!([{"input": {"Size": [4]}, "output": [optimum]}]).to_string())
            .unwrap();
    }
    let question = |name| format!("Pack {name}.\n\nData: {{\"Size\":[4]}}");
    let expected = json!([{"question": question("a"), "answer": 3.0}, {"question": question("b"), "answer": 0.0}]);
    assert_eq!(json!(read_problems(folder.path(), &[]).unwrap()), expected);
}

#[test]
fn listings_read_alike_in_each_published_layout() {
    let side = |role, target| json!({"personal": {"Role": role, "Target": target}, "item": {"Title": "Bike", "Description": ["Red.", "Old."], "Price": 1200}});
    let sides = json!([side("seller", 1200), side("buyer", 900)]);
    let files = [
        json!({"item_name": "Bike", "buyer_item_description": "Red.", "seller_item_description": "Red.\nOld.", "buyer_price": 900, "seller_price": 1200}).to_string(),
        json!({"agent_info": {"Role": ["buyer", "seller"], "Target": [900, 1200]},
            "items": {"Title": ["Bike", "Bike"], "Description": ["Red.\nOld.", "Red."], "Price": [1200, 1200]}}).to_string(),
        json!([{"scenario": {"kbs": sides}}]).to_string(),
        json!([{"uuid": "s", "kbs": sides}]).to_string(),
        "Title;Description;List Price;Buyer Target\nBike;\"Red.\nOld.\";$1,200;900,00".into(),
    ];
    let read = |file: &str| with_file("a", file, |path| read_listings(path, &[]));
    let bike =
        Listing { title: "Bike".into(), description: "Red.\nOld.".into(), list_price: 1200.0, buyer_target: 900.0 };
    for file in &files {
        assert_eq!(read(file), Ok(vec![bike.clone()]), "{file}");
    }
    assert!(read(&files[4].replace("900,00", "-1")).unwrap_err().contains("line 2: its buyer_target is -1"));
    assert!(read(&format!("{}\nTotal;;1200;900", files[4])).unwrap_err().contains("line 4: it is a row of totals"));
}

#[test]
fn a_download_is_checked_cached_and_fetched_again_if_the_cache_is_damaged() {
    const TEXT: &str = "{\"question\": \"A\"}";
    let server = Server::start(|request| match &request.head {
        head if head.contains("/gone") => Response::Status(404, String::new()),
        head if head.contains("/portal") => Response::Status(200, "<html>Sign in</html>".into()),
        _ => Response::Status(200, TEXT.into()),
    });
    let (cache, set) = (tempfile::tempdir().unwrap(), Published { sha256: Some(sha256(TEXT).leak()), ..CATALOGUE[0] });
    let fetch = |set: Published| set.fetch(&server.url, cache.path()).map_err(|error| format!("{error:#}"));
    assert!(fetch(CATALOGUE[0]).unwrap_err().contains("SHA-256"));
    assert!(fetch(Published { path: "gone", ..set }).unwrap_err().contains("404"));
    assert!(fetch(Published { path: "portal", sha256: None, ..set }).unwrap_err().contains("web page"));
    assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);

    let path = fetch(set).unwrap();
    assert_eq!((fetch(set).unwrap(), server.requests().len()), (path.clone(), 4));
    assert!(server.requests()[3].head.starts_with(&format!("GET /{}/{}/{} ", set.repository, set.revision, set.path)));
    fs::write(&path, "damaged").unwrap();
    assert_eq!(fs::read_to_string(fetch(set).unwrap()).unwrap(), TEXT);
}

#[test]
fn overlap_sees_through_reformatting_but_not_through_other_numbers() {
    let trained =
        "A baker has 40 kg of flour.\nBread takes 2 kg and earns $3; cake takes 1 kg and earns $2. Maximise profit.";
    let copy = trained.replace('\n', "\\n").replace('$', "$ ").to_uppercase();
    let texts = [copy.as_str(), &trained.replace('2', "5"), "Pack a bag.", ""];
    assert_eq!(
        texts.map(|text| were_trained_on([trained].into_iter(), [text].into_iter())[0]),
        [true, false, false, false]
    );
}
