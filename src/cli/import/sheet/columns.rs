//! What a sheet's column names mean.

/// What people call a BMC. A column that starts with one is about the BMC, not the host.
const BMC_WORDS: [&str; 6] = ["bmc", "ipmi", "redfish", "idrac", "ilo", "oob"];
/// Vendors' and tools' names for one. Each comes before those that it begins with.
const RARER_BMC_WORDS: [&str; 10] =
    ["outofband", "openbmc", "vbmc", "drac", "ilom", "irmc", "ibmc", "cimc", "imm", "xcc"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Name,
    Address,
    Port,
    IpmiPort,
    RedfishPort,
    System,
    Driver,
    /// Free text that may name the protocol, such as `iDRAC 9` or `fence_ipmilan`.
    Type,
    Username,
    Password,
    Uuid,
    Serial,
    Pin,
    Label(String),
}

/// Of two columns with one meaning, the one with the greater fit is used.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Loose,
    Plain,
    /// About the BMC, in less usual words.
    RareBmc,
    Bmc,
}

/// A title without its case, spaces and punctuation.
pub fn letters(title: &str) -> String {
    title.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect()
}

/// What is left of a title's [`letters`] after a name for a BMC.
pub fn after_bmc_word(word: &str) -> Option<&str> {
    RARER_BMC_WORDS.iter().chain(&BMC_WORDS).find_map(|bmc| word.strip_prefix(bmc))
}

/// Each column's meaning; `None` for one that is not used.
pub fn assign(titles: &[&str]) -> Result<Vec<Option<Column>>, String> {
    let meanings: Vec<_> = titles.iter().map(|title| interpret(title)).collect();
    let choose = |(index, own): (usize, &Option<(Column, Fit)>)| {
        let Some((column, fit)) = own else { return Ok(None) };
        let rivals = meanings.iter().enumerate().filter(|(other, _)| *other != index);
        let rivals = rivals.filter_map(|(other, meaning)| {
            meaning.as_ref().filter(|(same, _)| same == column).map(|(_, fit)| (*fit, other))
        });
        match rivals.max() {
            Some((best, other)) if best == *fit => Err(format!(
                "the columns `{}` and `{}` mean the same; rename the one that is not to be used",
                titles[index], titles[other]
            )),
            Some((best, _)) if best > *fit => Ok(None),
            _ => Ok(Some(column.clone())),
        }
    };
    meanings.iter().enumerate().map(choose).collect()
}

pub fn interpret(title: &str) -> Option<(Column, Fit)> {
    if let Some((word, key)) = title.split_once(':')
        && word.trim().eq_ignore_ascii_case("label")
    {
        return Some((Column::Label(key.trim().into()), Fit::Plain));
    }
    let word = letters(title);
    of_device(&word).or_else(|| about_bmc(&word)).or_else(|| of_bmc(&word)).or_else(|| {
        Some(match word.as_str() {
            "name" | "node" | "nodename" | "target" => (Column::Name, Fit::Plain),
            "host" | "hostname" | "server" | "servername" | "machine" => (Column::Name, Fit::Loose),
            "uuid" | "systemuuid" => (Column::Uuid, Fit::Plain),
            "servicetag" => (Column::Serial, Fit::Loose),
            "serial" | "serialnumber" | "serialno" => (Column::Serial, Fit::Plain),
            "rack" | "rackname" => (Column::Label("rack".into()), Fit::Loose),
            _ => return None,
        })
    })
}

/// The columns that pick a device at an address. All fit equally, so that none is passed over.
fn of_device(word: &str) -> Option<(Column, Fit)> {
    let rest = after_bmc_word(word);
    let column = match (word, rest.unwrap_or(word)) {
        ("ipmiport", _) => Column::IpmiPort,
        ("redfishport" | "httpsport", _) => Column::RedfishPort,
        (_, "port" | "portnumber") if rest.is_some() => Column::Port,
        (_, "systemid" | "systempath" | "systemuri" | "systemsuri") => Column::System,
        (_, "system" | "path") if rest.is_some() => Column::System,
        ("bmctype" | "oobtype" | "powertype" | "powerdriver" | "pmtype", _) => Column::Type,
        ("fenceagent" | "fencingagent" | "fencetype", _) => Column::Type,
        _ => return None,
    };
    Some((column, Fit::Plain))
}

fn about_bmc(word: &str) -> Option<(Column, Fit)> {
    let column = |rest: &str| match rest {
        "" | "host" | "hostname" => Some(Column::Address),
        _ => Some(of_bmc(rest)?.0),
    };
    if let Some(column) = BMC_WORDS.iter().find_map(|bmc| column(word.strip_prefix(bmc)?)) {
        return Some((column, Fit::Bmc));
    }
    // As in `IP (BMC)`.
    let mut all = RARER_BMC_WORDS.iter().chain(&BMC_WORDS);
    let rest = after_bmc_word(word).or_else(|| all.find_map(|bmc| word.strip_suffix(bmc)))?;
    // As in `iLO 5 IP`. With only a number, it is more likely a BMC's host name than a title.
    let column = match rest.trim_start_matches(|c: char| c.is_ascii_digit()) {
        "" if !rest.is_empty() => return None,
        "addr" | "ipaddr" | "ipv4" | "ipv4address" | "fqdn" => Column::Address,
        rest => column(rest)?,
    };
    Some((column, Fit::RareBmc))
}

fn of_bmc(word: &str) -> Option<(Column, Fit)> {
    Some(match word {
        "address" => (Column::Address, Fit::Plain),
        "ip" | "ipaddress" | "url" => (Column::Address, Fit::Loose),
        "driver" | "protocol" => (Column::Driver, Fit::Plain),
        "username" | "user" | "login" => (Column::Username, Fit::Plain),
        "password" | "passwd" | "pass" | "pwd" => (Column::Password, Fit::Plain),
        "pin" | "fingerprint" => (Column::Pin, Fit::Plain),
        _ => return None,
    })
}
