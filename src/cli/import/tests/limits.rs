//! Small files that would take a great deal of memory.

use serde_json::json;

use super::Folder;

#[test]
fn what_would_swell_in_memory_is_refused() {
    let text = "x".repeat(8_000);
    let labels = format!("name,address,label:{text},label:2{text}\n");
    let lists = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let aliases = |value: &str| {
        format!(
            "apiVersion: v1\na: &a {value}\nb: &b [{}]\nc: [{}]",
            "*a,".repeat(9),
            "*b,".repeat(90)
        )
    };
    for (input, cause) in [
        (",".repeat(2 << 20), "in:1: a row is over 1 MiB"),
        (format!("name,address\nw1,{}", "x".repeat(2 << 20)), "in:2: a row is over 1 MiB"),
        (format!("name,address\n{}", "a\n".repeat(100_000)), "more than 100000 rows"),
        (labels + &"w,a,1,2\n".repeat(9_000), "more than a gateway's configuration can hold"),
        (format!("[{}{{}}]", "{},".repeat(600_000)), "too many objects or values"),
        (format!("{{\"a\": {}}}", lists(100_000)), "not valid JSON, or too large"),
        (format!("apiVersion: v1\na: {}", lists(100_000)), "not valid YAML, or too large"),
        (aliases(&"x".repeat(1 << 20)), "too "),
        ("{\"a\": 1, \"a\": 2}".into(), "not valid JSON"),
    ] {
        assert!(Folder::new().import(input, "").says(cause).config.is_null());
    }
}

#[test]
fn what_kubectl_adds_is_not_kept() {
    let bulk = format!("[{}{{}}]", "{},".repeat(600_000));
    let metadata = json!({"name": "w1", "managedFields": "BULK"});
    let host = json!({"kind": "BareMetalHost", "metadata": metadata, "spec": {"bmc": {"address": "redfish://b"}}});
    assert_eq!(
        Folder::new().import(host.to_string().replace("\"BULK\"", &bulk), "").names(),
        ["w1"]
    );
}
