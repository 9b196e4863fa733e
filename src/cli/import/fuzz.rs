//! Any sheet or Kubernetes objects. What comes out goes through the gateway's own reader.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

use std::sync::LazyLock;

use clap::{Args as _, FromArgMatches};
use futures::FutureExt;
use secrecy::ExposeSecret;

use super::access::Access;
use super::document::Document;
use super::machines::MachineList;
use super::objects::Objects;
use super::secrets::{Logins, Taken};
use super::{Sources, render, sheet, wiring};
use crate::config::fuzz::{PASSWORD_FILE, load};

/// In the seeds' passwords.
const MARK: &str = "Hunter2";

/// They name no file but the input, which is not read.
static ARGS: LazyLock<Sources> = LazyLock::new(|| {
    let command = Sources::augment_args(clap::Command::new("import"));
    Sources::from_arg_matches(&command.get_matches_from(["import", "-", "--insecure"])).unwrap()
});

pub fn document(bytes: &[u8]) -> bool {
    let Ok(document) = Document::decode("in".into(), bytes) else { return false };
    let mut list = MachineList::default();
    let is_sheet = !document.holds_objects();
    let read = if is_sheet {
        sheet::read(&document, &ARGS, &mut list)
    } else {
        let mut objects = Objects::default();
        objects.add(&document).and_then(|()| objects.read_machines(&ARGS, &mut list))
    };
    let listed = list.machines.len() + list.left_out.len();
    let access = Access::new(&ARGS).now_or_never().unwrap().unwrap();
    list.sift(|machine| {
        machine.check_texts()?;
        machine.name.as_ref().ok_or("it has no name")?;
        access.prepare(machine)
    });
    list.refuse_doubles();
    wiring::settle_addresses(&mut list);
    assert_eq!(list.machines.len() + list.left_out.len(), listed, "a machine was lost");
    if read.is_err() || list.machines.is_empty() {
        return false;
    }

    let mut is_marked = false;
    let passwords = list.machines.iter_mut().flat_map(|machine| {
        let of_links = machine.links.iter_mut().flat_map(|link| &mut link.login.secrets);
        machine.password.iter_mut().chain(of_links.map(|(_, password)| password))
    });
    for password in passwords {
        is_marked |= password.secret.expose_secret().contains(MARK);
        // One that has a file is not written.
        password.file = Some(PASSWORD_FILE.into());
    }
    let yaml = render::configuration(&list, &Logins::plan(&list.machines, "", Taken::new()));
    if is_sheet && is_marked && document.text.matches(MARK).count() == 1 {
        assert!(!yaml.contains(MARK) && !list.warnings.concat().contains(MARK), "{yaml}");
    }
    let targets = load(&yaml).map_err(|mistake| (mistake, &yaml)).unwrap().inventory.targets;
    assert_eq!(targets.len(), list.machines.len());
    for (target, machine) in targets.iter().zip(&list.machines) {
        assert_eq!(Some(&target.name), machine.name.as_ref());
        assert_eq!((&*target.labels, &target.identity), (&machine.labels, &machine.identity));
        assert_eq!(target.devices[0].driver.profile().place, machine.place);
        assert_eq!(target.addresses, machine.addresses.all());
        let places = target.feeds.iter().map(|it| it.place());
        let places = places.chain(target.barriers.iter().map(|it| it.place()));
        assert!(places.eq(machine.links.iter().map(|link| &link.place)), "{yaml}");
    }
    true
}
