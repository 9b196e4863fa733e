use proptest::prelude::*;
use serde_json::json;

use super::{Folder, UUID};

const SHARED: &str = "--username admin --password-file @pw";
const SHEET: &str = "name,address,username,password,label:room\n\
                     w1,10.0.0.1,admin,Hunter2é,Büro\n\
                     007,ipmi://10.0.0.2,root,Hunter2€,\n";

#[test]
fn every_way_to_save_a_sheet_gives_the_same_targets() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    let semicolons = SHEET.replace(',', ";");
    let texts = [
        SHEET.into(),
        format!("\u{feff}{SHEET}"),
        SHEET.replace('\n', "\r\n"),
        SHEET.replace('\n', "\r"),
        SHEET.trim_end().into(),
        SHEET.replace(',', "\t"),
        SHEET.replace(',', " | "),
        SHEET.replace(',', ", "),
        SHEET.replace('\n', ",,\n"),
        SHEET.replace('\n', "\n\n,,,,\n  \n"),
        format!("\"{}\"", SHEET.trim_end().replace(',', "\",\"").replace('\n', "\"\n\"")),
        format!("sep=;\r\n{semicolons}"),
        format!("\"sep=~\"\n{}", SHEET.replace(',', "~")),
        SHEET.replace("name,address,username", " Host Name ,BMC_IP\u{a0},iDRAC user"),
        SHEET.replace("007", &format!("{}\n007", SHEET.lines().next().unwrap())),
        semicolons.clone(),
    ];
    let encoded = [
        utf16(&SHEET.replace(',', "\t").replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(SHEET, u16::to_be_bytes),
    ];
    let quiet = texts.map(String::into_bytes).into_iter().chain(encoded).map(|form| (form, ""));
    let remarked = [
        (encoding_rs::WINDOWS_1252.encode(&semicolons).0.into(), "in:2: not Unicode"),
        (format!("Rack 4, row 2\n\n;BMC;;\n{semicolons}").into(), "in:4: skipped 2 rows above"),
        (format!("{SHEET}#w3,10.0.0.3,admin,Hunter2,\n").into(), "in:4: skipped"),
    ];
    let folder = Folder::new();
    for (form, remark) in quiet.chain(remarked) {
        let outcome = folder.import(&form, "--secrets @secrets");
        let expected = json!([
            {
                "name": "w1",
                "labels": {"room": "Büro"},
                "devices": [{"address": "redfish://10.0.0.1", "credentials": "w1"}],
            },
            {"name": "007", "devices": [{"address": "ipmi://10.0.0.2", "credentials": "007"}]},
        ]);
        let context = format!("{}\n{}", String::from_utf8_lossy(&form), outcome.said);
        assert_eq!(outcome.config["targets"], expected, "{context}");
        assert_eq!([outcome.login(0), outcome.login(1)], ["admin:Hunter2é", "root:Hunter2€"]);
        assert_eq!(outcome.says(remark).said.is_empty(), remark.is_empty(), "{context}");
    }
}

#[test]
fn a_file_that_cannot_be_read_as_a_whole_gives_its_cause_and_no_targets() {
    for (input, cause) in [
        (&b""[..], "is empty"),
        (b"name,address\n", "lists no machine"),
        (b"w1,10.0.0.1,admin,Hunter2\n", "found no header"),
        (b"w1,10.0.0.1,ipmi,admin,Hunter2\nw2,10.0.0.2,ipmi,admin,Hunter2\n", "found no header"),
        (b"w1,a,ipmi,admin,Hunter2\nw2,b,ipmi,admin,Hunter2\n", "no name"),
        (b"w1,a,ilo,user,Hunter2\nw2,b,c,user,Hunter2\n", "column 5"),
        (b"PK\x03\x04\x14\0", "save the sheet as CSV"),
        (b"name,address\n\xff\0\0", "in:2: this line is not UTF-8"),
        (b"name,BMC IP,IPMI address\nw1,a,b\n", "`BMC IP` and `IPMI address` mean the same"),
        (b"name,address,note\n\nw1,a,\"19 inch\nw2,b,\n", "in:3: a quote is never closed"),
    ] {
        assert!(Folder::new().import(input, SHARED).says(cause).config.is_null());
    }
}

#[test]
fn a_bad_row_is_left_out_with_its_line_and_cause() {
    for (row, cause) in [
        ("w2,,u,Hunter2,,,", "no address"),
        (",b,u,Hunter2,,,", "no name"),
        ("w 2,b,u,Hunter2,,,", "holds a space"),
        ("w\u{1b}[2J,b,u,Hunter2,,,", "invisible character"),
        ("w2,10.0.0.011,u,Hunter2,,,", "without leading zeros"),
        ("w2,redfish://192168100101,u,Hunter2,,,", "proper IP address"),
        ("w2,1.92E+11,u,Hunter2,,,", "proper IP address"),
        ("w2,10.0.0.2/24,u,Hunter2,,,", "netmask"),
        ("w2,redfish://u:Hunter2@b,u,Hunter2,,,", "holds a user name or password"),
        ("w2,agent://fence_apc,u,Hunter2,,,", "neither Redfish nor IPMI"),
        ("w2,ipmi://b,u,Hunter2-is-over-twenty-bytes,,,", "at most 20 bytes"),
        ("w2,b,u,,,,", "no password"),
        ("w2,b,,Hunter2,,,", "no user name"),
        ("w2,b,u,\"Hunter2\nx\",,,", "control character"),
        ("w2,b,u, \"Hunter2\",,,", "space before a quote"),
        ("w2,b,u,ab,,Hunter2,,", "8 cells for the header's 7 columns"),
        ("Hunter2,,,", "4 cells for the header's 7 columns"),
        ("w2,b,u,Hunter2,Hunter2,,", "not a UUID"),
        ("w2,b,u,Hunter2,,\"1,23457E+11\",", "rounded its serial"),
        ("w2,b,u,Hunter2,,,Hunter2", "no SHA-256 fingerprint"),
    ] {
        let sheet =
            format!("name,address,user,password,uuid,serial,pin\nw1,a,u,Hunter2,,,\n\n{row}\n");
        let outcome = Folder::new().import(sheet, "--secrets @secrets");
        assert_eq!(outcome.says("in:4").says(cause).names(), ["w1"]);
    }
}

#[test]
fn rows_that_share_a_name_address_or_uuid_are_all_left_out() {
    let swapped = "44454C4C-4200-1030-8057-B4C04F335432";
    let sheet = format!(
        "name,address,uuid\nw1,a\nw1,b\nw2,c\nw3,https://C:443/\nw4,d,{UUID}\nw5,e,{swapped}\nw6,f"
    );
    let outcome = Folder::new().import(sheet, SHARED);
    outcome.says("w1 (in:2): it has the same name as w1 (in:3)").says("same address as w2");
    assert_eq!(outcome.says("same UUID as w5").names(), ["w6"]);
}

#[test]
fn addresses_are_completed() {
    for (cells, flag, address) in [
        ("bmc-1.example:8443,", "", "redfish://bmc-1.example:8443"),
        ("10.0.0.1,", "--driver ipmi", "ipmi://10.0.0.1"),
        ("10.0.0.1,IPMI", "", "ipmi://10.0.0.1"),
        ("fd00::21,", "", "redfish://[fd00::21]"),
        ("HTTPS://b/redfish/v1/Systems/1,", "--driver ipmi", "redfish://b/redfish/v1/Systems/1"),
        ("http://b,redfish", "", "redfish+http://b"),
    ] {
        let sheet = format!("name,address,protocol\nw1,{cells}");
        let outcome = Folder::new().import(sheet, &format!("{SHARED} {flag}"));
        assert_eq!(outcome.device(0)["address"], address);
    }
    Folder::new().import("name,address,driver\nw1,ipmi://b,redfish", SHARED).says("another driver");
}

#[test]
fn all_that_is_not_used_is_named() {
    let sheet = format!(
        "name,IP,BMC IP,,uuid,serial,Notes,Empty\n\
         w1,10.1.0.1,10.0.0.1,x,{UUID},007,\"2U\nw9,a,b,,,,,3U\",\n\
         w2,10.1.0.2,ipmi://10.0.0.2,,{},AB12,,\n\
         w3,10.1.0.3,10.0.0.3,,,To be filled by O.E.M.,,\n",
        "0".repeat(32)
    );
    let outcome = Folder::new().import(sheet, SHARED);
    outcome
        .says("not used: column 4, `Notes`;")
        .says("`IP` is not used")
        .says("in:2: a quoted cell runs over");
    outcome
        .says("IPMI cannot show one")
        .says("UUID is a placeholder")
        .says("number is a placeholder");
    assert_eq!(outcome.device(0)["address"], "redfish://10.0.0.1");
    let identities: Vec<_> = outcome.targets().iter().map(|target| &target["identity"]).collect();
    assert_eq!(json!(identities), json!([{"uuid": UUID, "serial": "007"}, null, null]));
}

fn text() -> impl Strategy<Value = String> {
    "[a-c0-9\"'\\\\#:,{}&*!<~/.é\u{85}\u{2028}\u{fffe}\u{feff}😀 \t\n-]{1,6}|null|no|<<|1e3"
}

proptest! {
    #[test]
    fn any_text_arrives_as_it_is_or_is_refused(cells in [text(), text(), text(), text()]) {
        let [name, key, value, user] = &cells;
        let mut sheet = csv::Writer::from_writer(Vec::new());
        sheet.write_record(["user", "name", "address", "password", &format!("label:k{key}k")])?;
        sheet.write_record([&format!("u{user}u"), name, "b", "Hunter2", &format!("v{value}v")])?;
        let folder = Folder::new();
        let outcome = folder.import(sheet.into_inner()?, "--secrets @secrets");
        if let [target] = outcome.targets() {
            let labels = json!({format!("k{key}k"): format!("v{value}v")});
            prop_assert!(name.contains(outcome.names()[0]));
            prop_assert_eq!(&target["labels"], &labels);
            prop_assert_eq!(outcome.login(0), format!("u{user}u:Hunter2"));
        } else {
            outcome.says("in:");
        }
    }

    #[test]
    fn no_row_vanishes_without_a_word(row in "[ab1,;\" #\t:/.]{0,12}") {
        let outcome = Folder::new().import(format!("name,address\nw1,c\nw2{row}\nw3,d\n"), SHARED);
        prop_assert!(outcome.targets().len() == 3 || outcome.said.contains("in:3"), "{outcome:?}");
    }
}
