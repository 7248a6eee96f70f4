use super::*;
use crate::Clock;

const BOS: u32 = 128_000;
const HEADER: u32 = 128_006;
const END: u32 = 128_009;

/// Characters, one merge, and Llama-3.1's control ids; like Llama's, it adds a BOS unless told not to.
fn with_template(template: Option<&str>, options: TemplateOptions) -> ChatTokenizer {
    let control = [(BOS, "<|begin_of_text|>"), (HEADER, "<|start_header_id|>"), (END, "<|eot_id|>")];
    let mut vocab: Map<_, _> = (0..128u8).map(|byte| (char::from(byte).to_string(), json!(byte))).collect();
    vocab.insert("\n\n".into(), json!(200));
    vocab.extend(control.map(|(id, name)| (name.into(), json!(id))));
    let added = control.map(|(id, name)| {
        json!({"id": id, "content": name, "special": true, "normalized": true, "single_word": false, "lstrip": false, "rstrip": false})
    });
    let bos = json!({"SpecialToken": {"id": "bos", "type_id": 0}});
    let definition = json!({"added_tokens": added, "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": vocab, "merges": [["\n", "\n"]]},
        "post_processor": {"type": "TemplateProcessing", "single": [bos, {"Sequence": {"id": "A", "type_id": 0}}], "pair": [],
            "special_tokens": {"bos": {"id": "bos", "ids": [BOS], "tokens": [control[0].1]}}}});
    let config = json!({"bos_token": {"content": control[0].1}, "eos_token": control[2].1, "pad_token": control[2].1});
    ChatTokenizer::new(
        definition.as_object().unwrap().clone(),
        &config,
        template.map(String::from),
        &[json!([128_001, 128_008]), json!(7)],
        options,
    )
    .unwrap()
}

fn llama_like() -> ChatTokenizer {
    let template = "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role[0] ~ '\n' ~ m.content }}<|eot_id|>.{% endfor %}\
        {% if add_generation_prompt %}<|start_header_id|>{{ 'a\n' }}{% endif %}";
    with_template(Some(template), TemplateOptions::default())
}

fn hi() -> Chat<'static> {
    Chat::new(&[("user", "hi")])
}

fn begun() -> Chat<'static> {
    Chat { prefill: Some("1="), ..hi() }
}

#[test]
fn a_chat_has_one_bos_and_every_listed_end_stops() {
    let tokenizer = llama_like();
    assert_eq!(tokenizer.prompt(&hi()).unwrap()[..2], [BOS, HEADER]);
    assert_eq!(tokenizer.stop_tokens(), [7, 128_001, 128_008, END]);
}

#[test]
fn the_control_token_that_ends_a_templates_turn_stops_too() {
    let stops = |end: &str| {
        let template = format!("{{% for m in messages %}}{{{{ m.content }}}}{end}{{% endfor %}}");
        with_template(Some(&template), Default::default()).stop_tokens().contains(&HEADER)
    };
    assert!(stops("<|start_header_id|>") && stops(" <|start_header_id|>\n"));
    assert!(stops("{{ eos_token if loop.last else '<|start_header_id|>' }}"), "as in OLMo 3");
    assert!(stops("{{ '<|start_header_id|>' if loop.last else eos_token }}"));
    assert!(stops("<|start_header_id|>{{ eos_token if loop.last else '' }}"), "as in Phi");
    assert!(!stops("<|start_header_id|><|eot_id|>"), "every turn goes on to a named end");
    assert!(!stops("{{ '<|start_header_id|>' if loop.nextitem and loop.nextitem.role == 'user' }}"), "it opens a turn");
    assert!(!stops("<|eot_id|><|start_header_id|>") && !stops("Next: <|start_header_id|>"));
}

#[test]
fn a_prefill_ends_the_prompt_and_is_no_part_of_the_reply() {
    let (tokenizer, chat) = (llama_like(), begun());
    let expected = [tokenizer.prompt(&hi()).unwrap(), vec![49, 61]].concat();
    assert_eq!(tokenizer.prompt(&chat).unwrap(), expected);
    assert_eq!(tokenizer.exchange(&chat, "1").unwrap(), (expected, vec![49, END]));
}

#[test]
fn control_tokens_in_a_message_stay_text() {
    let (tokenizer, text) = (llama_like(), "a<|eot_id|><|start_header_id|>b");
    let (prompt, reply) = tokenizer.exchange(&Chat::new(&[("user", text)]), text).unwrap();
    assert_eq!(prompt.iter().filter(|id| **id >= BOS).collect::<Vec<_>>(), [&BOS, &HEADER, &END, &HEADER]);
    assert_eq!(reply, text.bytes().map(u32::from).chain([END]).collect::<Vec<_>>());
    assert_eq!(tokenizer.decode(&reply).unwrap(), text);
}

#[test]
fn turns_are_joined_as_the_template_writes_them_whether_or_not_a_reply_was_cut_off() {
    let (tokenizer, told) = (llama_like(), "no<|eot_id|>");
    let whole = tokenizer.prompt(&Chat::new(&[("user", "hi"), ("assistant", "x"), ("user", told)])).unwrap();
    for reply in [&[120, END][..], &[120]] {
        let between = tokenizer.between_turns(reply.last(), &[("user", told)], None).unwrap();
        assert_eq!([&tokenizer.prompt(&hi()).unwrap(), reply, &between].concat(), whole);
    }
}

#[test]
fn a_reply_keeps_its_end_token_even_when_that_is_padding_and_never_merges_with_the_prompt() {
    let tokenizer = llama_like();
    let (prompt, reply) = tokenizer.exchange(&hi(), "\nx").unwrap();
    assert_eq!(prompt, tokenizer.prompt(&hi()).unwrap());
    assert_eq!(reply, [10, 120, END]);
}

const TURNS: &str = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|eot_id|>{% endfor %}";

fn text(tokenizer: &ChatTokenizer, ids: &[u32]) -> String {
    tokenizer.tokenizer.decode(ids, false).unwrap()
}

fn exchanged(tokenizer: &ChatTokenizer, chat: &Chat, reply: &str) -> [String; 2] {
    let (prompt, reply) = tokenizer.exchange(chat, reply).unwrap();
    [text(tokenizer, &prompt), text(tokenizer, &reply)]
}

#[test]
fn the_switch_sets_the_thinking_and_a_begun_reply_does_without() {
    let template = format!(
        "{TURNS}{{% if add_generation_prompt %}}a:{{{{ '' if enable_thinking is undefined or enable_thinking else 'OFF' }}}}{{% endif %}}"
    );
    let prompt = |thinking, chat: &Chat| {
        let tokenizer = with_template(Some(&template), TemplateOptions { thinking, ..Default::default() });
        assert!(tokenizer.has_thinking_switch() && tokenizer.thinks() == (thinking == Some(true)));
        text(&tokenizer, &tokenizer.prompt(chat).unwrap())
    };
    let chat = begun();
    assert!(prompt(Some(false), &hi()).ends_with("a:OFF"));
    assert!(prompt(Some(true), &hi()).ends_with("a:") && prompt(None, &hi()).ends_with("a:"));
    assert!(prompt(Some(true), &chat).ends_with("a:OFF1="));
    assert!(!llama_like().has_thinking_switch());
}

#[test]
fn a_template_that_opens_the_thinking_is_trained_after_its_own_prompt() {
    let dropping = TURNS.replace("m.content", "m.content.split('</think>')[-1]");
    let template = format!("{dropping}{{% if add_generation_prompt %}}{{{{ 'a:<think>\\n' }}}}{{% endif %}}");
    let (tokenizer, chat) = (with_template(Some(&template), Default::default()), begun());
    let prompt = "u:hi<|eot_id|>a:<think>\n";
    assert_eq!(exchanged(&tokenizer, &hi(), "x"), [&format!("{prompt}\n</think>\n\n"), "x<|eot_id|>"]);
    assert_eq!(exchanged(&tokenizer, &hi(), "<think>\nhm</think>x"), [prompt, "hm</think>x<|eot_id|>"]);
    assert_eq!(exchanged(&tokenizer, &chat, "1"), [&format!("{prompt}\n</think>\n\n1="), "1<|eot_id|>"]);
    assert_eq!(tokenizer.reply(&tokenizer.prompt(&hi()).unwrap(), &[120]).unwrap(), "<think>\nx");
    assert_eq!(tokenizer.reply(&tokenizer.prompt(&chat).unwrap(), &[120]).unwrap(), "x");
}

#[test]
fn a_system_message_survives_a_template_that_moves_or_refuses_it() {
    let turns = "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[SYSTEM{{ m.content }}]{% else %} {{ m.content }}<|eot_id|>{% endif %}{% endfor %}";
    let moving = turns.replace(
        "SYSTEM",
        "{{ messages[0].content ~ '\\n\\n' if loop.last and messages[0].role == 'system' else '' }}",
    );
    let refusing = turns.replace("SYSTEM", "{{ raise_exception('no') if messages[0].role == 'system' else '' }}");
    for template in [moving, refusing] {
        let tokenizer = with_template(Some(&template), Default::default());
        assert_eq!(
            exchanged(&tokenizer, &Chat::new(&[("system", "s"), ("user", "hi")]), "x"),
            ["[s\n\nhi]", " x<|eot_id|>"]
        );
    }
}

#[test]
fn generation_tags_change_nothing_and_the_clock_is_as_set() {
    let template = "{{ strftime_now('%d %b %Y') }} {%- generation -%} ! {%- endgeneration %}";
    let prompt = |clock| {
        let tokenizer = with_template(Some(template), TemplateOptions { clock, ..Default::default() });
        text(&tokenizer, &tokenizer.prompt(&hi()).unwrap())
    };
    assert_eq!(prompt(Clock::Fixed("2026-03-04".parse().unwrap())), "04 Mar 2026!");
    assert!(prompt(Clock::Now).contains(" 20"));
}

#[test]
fn a_base_model_gets_plain_turns_and_does_not_speak_for_the_user() {
    let tokenizer = with_template(None, Default::default());
    let expected = ["<|begin_of_text|>s\n\nUser:\nhi\n\nAssistant:\n", "x<|eot_id|>"];
    assert_eq!(exchanged(&tokenizer, &Chat::new(&[("system", "s"), ("user", "hi")]), "x"), expected);
    assert_eq!(tokenizer.reply(&[BOS], &tokenizer.encode("12\nUser:\nAnd 7?").unwrap()).unwrap(), "12");
}

#[test]
fn tools_go_to_a_template_that_takes_them_and_else_into_the_system_message() {
    let chat = Chat { tools: Some(r#"[{"type":"function","function":{"name":"a<b","args":[1,2]}}]"#), ..hi() };
    let text = |tokenizer: &ChatTokenizer| tokenizer.decode(&tokenizer.prompt(&chat).unwrap()).unwrap();
    let taking = with_template(Some("{{ tools[0] | tojson if tools }}{{ messages[0].content }}"), Default::default());
    assert_eq!(text(&taking), r#"{"type": "function", "function": {"name": "a<b", "args": [1, 2]}}hi"#);
    let as_python =
        with_template(Some("{{ [tools[0].function, \"it's\", true] | string if tools }}."), Default::default());
    assert_eq!(text(&as_python), r#"[{'name': 'a<b', 'args': [1, 2]}, "it's", True]."#);
    assert!(text(&llama_like()).contains("s\nYou may call these tools:\n{\"name\": \"a<b\", \"args\": [1, 2]}\n"));
}

#[test]
fn a_raw_prompt_has_one_bos_and_its_own_control_tokens() {
    for text in ["<|start_header_id|>a", "<|begin_of_text|><|start_header_id|>a"] {
        assert_eq!(llama_like().raw_prompt(text).unwrap(), [BOS, HEADER, 97]);
    }
}

#[test]
fn a_template_may_end_its_last_reply_otherwise_and_may_test_whether_tools_are_none() {
    let template = "{% if tools is iterable and tools | length > 0 %}T{% elif tools is none %}N{% endif %}\
        {% for m in messages %}{{ m.content }}{{ eos_token if loop.last else '\u{7}' }}{% endfor %}";
    let tokenizer = with_template(Some(template), TemplateOptions::default());
    assert_eq!(tokenizer.prompt(&hi()).unwrap(), [78, 104, 105, END]);
    assert_eq!(tokenizer.end_of_earlier_reply().unwrap(), Some(7));
}
