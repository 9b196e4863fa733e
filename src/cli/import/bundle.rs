//! An inventory that can move to another host: its targets, and every file that they name.

use secrecy::SecretString;

use super::access::Access;
use super::machines::{Machine, MachineList, Tls};
use super::secrets::{self, Logins};
use super::{NONE_LEFT, Sources, address, complete, read, render};
use crate::cli::Fatal;

/// The copy of `--ca`. No login's file has this extension.
const CA_FILE: &str = "bmc-ca.crt";

pub struct Bundle {
    /// The top-level keys `credentials` and `targets`, below a `# LEFT OUT` line for each machine
    /// that was. It holds no secret, and ends in a line break.
    pub yaml: String,
    /// Each file that `yaml` names, with its content. A name is fit for a Kubernetes Secret's key.
    pub files: Vec<(String, SecretString)>,
    /// The targets' names. Never empty.
    pub names: Vec<String>,
    pub left_out: usize,
    /// The BMCs whose certificates only the system's authorities could vouch for.
    pub unvouched: usize,
    pub input_has_passwords: bool,
}

/// Reads the inventories as `import` does, and tells standard error what it noted or left out. It
/// writes no file. The YAML names each as `FOLDER/NAME`, so `folder` may be relative.
pub async fn bundle(sources: &Sources, folder: &str) -> Result<Bundle, Fatal> {
    let mut list = MachineList::default();
    let bundle = gather(sources, folder, &mut list).await;
    list.report();
    bundle
}

async fn gather(sources: &Sources, folder: &str, list: &mut MachineList) -> Result<Bundle, Fatal> {
    let access = Access::new(sources).await.map_err(Fatal::wrong_call)?;
    read(sources, list).await.map_err(Fatal::wrong_call)?;
    let input_has_passwords = secrets::are_in(list);
    complete(sources, &access, list).await?;
    if list.machines.is_empty() {
        return Err(Fatal::not_done(NONE_LEFT));
    }
    let mut authority = None;
    for machine in &mut list.machines {
        let of_links = machine.links.iter_mut().map(|link| &mut link.tls);
        for tls in of_links.chain([&mut machine.tls]).filter(|tls| matches!(tls, Tls::Ca(_))) {
            *tls = Tls::Ca(format!("{}/{CA_FILE}", folder.trim_end_matches('/')));
            authority.get_or_insert_with(|| (CA_FILE.into(), access.ca_text().into()));
        }
    }
    let logins = Logins::plan_copies(&list.machines, folder);
    let is_unvouched =
        |it: &&Machine| it.tls == Tls::Absent && address::has_certificate(&it.address);
    Ok(Bundle {
        yaml: render::inventory(list, &logins) + "\n",
        files: logins.files.into_iter().chain(authority).collect(),
        names: list.machines.iter().filter_map(|machine| machine.name.clone()).collect(),
        left_out: list.left_out.len(),
        unvouched: list.machines.iter().filter(is_unvouched).count(),
        input_has_passwords,
    })
}
