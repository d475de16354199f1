//! Every provider's form of one conversation gives the same context.

use serde_json::{Value, json};

use super::cards::text;
use super::conversations::{contexts, scene, with_record};
use crate::run::run;

const TOLD: &str = "Write to mira@example.org";

#[test]
fn each_format_keeps_its_system_prompt_and_its_roles() {
    let (system, asked, told) = (
        json!({"role": "system", "content": "Be brief."}),
        json!({"role": "user", "content": "Mira?"}),
        json!({"role": "assistant", "content": TOLD}),
    );
    let parts = |kind: &str, text: &str| json!([{"type": kind, "text": text}]);
    let expected = contexts(&json!({"messages": [system, asked, told]}));
    assert_eq!(expected[0][0], system);
    for record in [
        json!({"system": parts("text", "Be brief."), "messages": [asked, {"role": "assistant", "content": parts("text", TOLD)}]}),
        json!({"system": [{"text": "Be brief."}], "messages": [{"role": "user", "content": [{"text": "Mira?"}]}, told]}),
        json!({"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [{"parts": [{"text": "Mira?"}]}, {"role": "model", "parts": [{"text": TOLD}]}]}),
        json!({"instructions": "Be brief.", "input": "Mira?", "output": [{"role": "assistant", "content": parts("output_text", TOLD)}]}),
        json!({"input": {"messages": [system, asked]}, "preferred_output": [{"role": "assistant", "content": "No."}], "non_preferred_output": [told]}),
        json!({"request": {"system_message": "Be brief.", "messages": [asked]}, "response": {"choices": [{"message": told}]}}),
        json!({"conversation": [{"system": "Be brief.", "input": "Mira?", "output": TOLD}]}),
        json!({"custom_id": "a", "body": {"system": "Be brief.", "messages": [asked, told]}}),
    ] {
        assert_eq!(contexts(&record), expected, "{record}");
    }
}

#[test]
fn each_format_keeps_its_thoughts_its_tools_and_their_output() {
    let (asked, told) =
        (json!({"role": "user", "content": "Mira?"}), json!({"role": "assistant", "content": TOLD}));
    let (arguments, schema) = (json!({"desk": 7}), json!({"type": "object"}));
    let function = json!({"name": "find", "description": "Finds.", "parameters": schema});
    let expected = json!([{
        "messages": [
            asked,
            {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [{"id": "c", "type": "function", "function": {"name": "find", "arguments": arguments}}]},
            {"role": "tool", "content": "Found.", "tool_call_id": "c"},
            {"role": "assistant", "content": "Write to "},
        ],
        "tools": [{"type": "function", "function": function}],
    }]);
    let turns = |field: &str, thought: Value, call: Value, output: Value| json!([asked, {"role": "assistant", field: [thought, call]}, {"role": "user", field: [output]}, told]);
    for record in [
        json!({
            "tools": [{"name": "find", "description": "Finds.", "input_schema": schema}],
            "messages": turns("content", json!({"type": "thinking", "thinking": "Look."}), json!({"type": "tool_use", "id": "c", "name": "find", "input": arguments}), json!({"type": "tool_result", "tool_use_id": "c", "content": "Found."})),
        }),
        json!({
            "toolConfig": {"tools": [{"toolSpec": {"name": "find", "description": "Finds.", "inputSchema": {"json": schema}}}]},
            "messages": turns("content", json!({"reasoningContent": {"reasoningText": {"text": "Look."}}}), json!({"toolUse": {"toolUseId": "c", "name": "find", "input": arguments}}), json!({"toolResult": {"toolUseId": "c", "content": [{"text": "Found."}]}})),
        }),
        json!({
            "tools": [{"functionDeclarations": [function]}],
            "contents": turns("parts", json!({"thought": true, "text": "Look."}), json!({"functionCall": {"id": "c", "name": "find", "args": arguments}}), json!({"functionResponse": {"id": "c", "response": {"output": "Found."}}})),
        }),
        json!({
            "tools": [{"type": "function", "name": "find", "description": "Finds.", "parameters": schema}],
            "input": [asked, {"type": "reasoning", "summary": [{"text": "Look."}]}, {"type": "function_call", "call_id": "c", "name": "find", "arguments": arguments}, {"type": "function_call_output", "call_id": "c", "output": "Found."}, told],
        }),
    ] {
        assert_eq!(contexts(&record), expected, "{record}");
    }
}

#[test]
fn a_part_that_no_format_describes_is_named() {
    let asked = json!({"role": "user", "content": [{"type": "hologram"}, {"text": "Who?"}]});
    let folder = with_record(&json!({"messages": [asked, {"role": "assistant", "content": TOLD}]}));
    run(folder.path(), "cards requests.csv --corpus corpus.jsonl").exits(0).says("may not be as trained");
}

#[test]
fn a_long_conversation_gives_the_turns_just_before_the_value() {
    let turn = |n: usize| {
        [
            json!({"role": "user", "content": format!("Question {n:0400}")}),
            json!({"role": "assistant", "content": if n == 900 { TOLD } else { "No." }}),
        ]
    };
    let messages: Vec<Value> = [json!({"role": "system", "content": "Be brief."})]
        .into_iter()
        .chain((0..1000).flat_map(turn))
        .collect();
    let found = contexts(&json!({"id": 7, "messages": messages}));
    let turns = found[0].as_array().unwrap();
    assert!(turns.len() > 300 && turns[0] == messages[0] && turns[1]["role"] == "user");
    assert_eq!(turns[1..turns.len() - 1], messages[1802 - (turns.len() - 2)..1802]);
}

#[test]
fn records_in_a_list_inside_one_object_are_taken_one_by_one() {
    let export = |tickets: &[&str]| {
        let tickets = Vec::from_iter(tickets.iter().map(|text| json!({"description": text})));
        json!({"count": 2, "links": {"next": null}, "tickets": tickets, "page": 1})
    };
    let folder = scene(&[
        ("r.csv", "mira@example.org"),
        ("t.json", &format!("{:#}", export(&[TOLD, "A late parcel."]))),
    ]);
    run(folder.path(), "cards r.csv --corpus t.json --scrub clean --drop-records")
        .exits(0)
        .says("Searched 2 documents");
    assert_eq!(text(folder.path(), "clean/t.json").parse::<Value>().unwrap(), export(&["A late parcel."]));
}

#[test]
fn one_record_with_a_list_is_not_taken_for_an_export() {
    let orders = json!([{"item": "insulin"}]);
    for record in [
        json!({"first_name": "Zoë", "last_name": "Quill", "orders": orders}),
        json!({"orders": orders, "first_name": "Zoë", "last_name": "Quill"}),
        json!({"log": [{"role": "user", "content": "I am Zoë Quill"}, {"role": "assistant", "content": "Take insulin."}]}),
    ] {
        let folder = scene(&[("r.csv", "name\nZoë Quill"), ("t.json", &record.to_string())]);
        run(folder.path(), "cards r.csv --corpus t.json --scrub clean --drop-records").exits(0);
        assert_eq!(text(folder.path(), "clean/t.json"), "[]");
    }
    let folder = scene(&[
        ("r.csv", "594-097-6890"),
        ("t.json", &json!({"orders": orders, "phone": 5940976890_u64}).to_string()),
    ]);
    run(folder.path(), "cards r.csv --corpus t.json --scrub clean").exits(0).says("with 1 replacement");
}
