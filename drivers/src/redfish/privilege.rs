//! Asks the account service whether the account may control power.

use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;
use url::Url;

use super::address::path;
use super::client::Client;
use super::reply::Reply;
use super::service::Link;
use crate::json::items;
use crate::{Call, Error, ErrorKind, Permission};

/// Roles rarely change, and a probe asks every minute.
const ANSWER_LIFE: Duration = Duration::from_secs(10 * 60);
const MAX_ACCOUNTS: usize = 32;
/// The standard gives these roles the privilege, and forbids changing them.
const FIXED_ROLES: [&str; 2] = ["Administrator", "Operator"];

/// What is known of one account on one endpoint.
#[derive(Default)]
pub(super) struct Privilege(Mutex<Option<Box<Known>>>);

#[derive(Default)]
struct Known {
    /// When the device was last asked, and whether it showed the privilege.
    answer: Option<(Instant, bool)>,
    own_account: Option<Link>,
    /// These let a search that was cut short go on where it stopped.
    account_list: Option<Link>,
    unread_accounts: Option<Vec<Url>>,
}

impl Privilege {
    fn known(&self) -> MappedMutexGuard<'_, Known> {
        MutexGuard::map(self.0.lock(), |known| &mut **known.get_or_insert_default())
    }

    /// `offer` says what the device itself has shown, and begins the answer's text.
    /// A refusal is not remembered, so that a corrected role shows at once.
    pub(super) async fn check(
        &self,
        client: &Client,
        offer: &str,
        call: &Call,
    ) -> Result<Permission, Error> {
        let unverified = |why: &str| Permission::Unverified(format!("{offer}; {why}"));
        let Some(username) = client.username() else {
            return Ok(unverified("no account is configured"));
        };
        let known = self.known().answer.filter(|(at, _)| at.elapsed() < ANSWER_LIFE);
        let is_shown = match known {
            Some((_, is_shown)) => is_shown,
            None => match self.ask(client, username, call).await {
                Ok(Some(false)) => {
                    let message = format!("the account `{username}` may not control power");
                    return Err(Error::new(ErrorKind::Refused, message)
                        .with_remedy("give it a role with ConfigureComponents, such as Operator"));
                }
                Ok(shown) => self.known().answer.insert((Instant::now(), shown.is_some())).1,
                Err(_) => return Ok(unverified("the account service did not answer in time")),
            },
        };
        Ok(match is_shown {
            true => Permission::Granted(format!(
                "{offer}, and the account `{username}` may control power"
            )),
            false => unverified("the device does not show the account's privileges"),
        })
    }

    async fn ask(&self, client: &Client, name: &str, call: &Call) -> Result<Option<bool>, Error> {
        let Some(account) = self.find_account(client, name, call).await? else { return Ok(None) };
        // iLO grants this apart from the role, which may then read as ReadOnly.
        let oem = &account.json["Oem"];
        let ilo = |key: &&str| oem[key]["Privileges"]["VirtualPowerAndResetPriv"].as_bool();
        if let Some(allowed) = ["Hpe", "Hp"].iter().find_map(ilo) {
            return Ok(Some(allowed));
        }
        let role = account.link(&account.json["Links"]["Role"]);
        let role_id = role.as_ref().and_then(|url| path(url).rsplit('/').next());
        if role_id.is_some_and(|id| FIXED_ROLES.contains(&id) && account.json["RoleId"] == id) {
            return Ok(Some(true));
        }
        let Some(role) = look(client, role, call).await? else { return Ok(None) };
        let assigned = items(&role.json["AssignedPrivileges"]);
        if assigned.iter().any(|privilege| privilege == "ConfigureComponents") {
            return Ok(Some(true));
        }
        // A vendor's own privilege may allow it all the same.
        let is_plain = !assigned.is_empty() && items(&role.json["OemPrivileges"]).is_empty();
        Ok(is_plain.then_some(false))
    }

    async fn find_account(
        &self,
        client: &Client,
        name: &str,
        call: &Call,
    ) -> Result<Option<Reply>, Error> {
        let is_own = |account: &Reply| account.json["UserName"] == name;
        let known = client.url(self.known().own_account.as_ref());
        if let Some(account) = look(client, known, call).await?.filter(is_own) {
            return Ok(Some(account));
        }
        self.known().own_account = None;
        let mut own = None;
        for url in self.unread_accounts(client, name, call).await? {
            own = look(client, Some(url.clone()), call).await?.filter(is_own);
            let mut known = self.known();
            if own.is_some() {
                known.own_account = Some(Link::to(&url));
                break;
            }
            known.unread_accounts.iter_mut().for_each(|urls| urls.retain(|other| *other != url));
        }
        let mut known = self.known();
        (known.account_list, known.unread_accounts) = (None, None);
        Ok(own)
    }

    async fn account_list(&self, client: &Client, call: &Call) -> Result<Option<Reply>, Error> {
        let known = client.url(self.known().account_list.as_ref());
        if known.is_some() {
            return look(client, known, call).await;
        }
        let root = client.in_spare_time(call, client.root(call)).await?;
        let service = client.url(root.account_service.as_ref());
        // The standard path saves a request for the service.
        let usual = service.clone().map(|mut url| {
            url.set_path(&format!("{}/Accounts", path(&url)));
            url
        });
        if let Some(list) = look(client, usual.clone(), call).await? {
            return Ok(Some(list));
        }
        let service = look(client, service, call).await?;
        let linked = service.and_then(|service| service.link(&service.json["Accounts"]));
        let linked = linked.filter(|url| Some(url) != usual.as_ref());
        self.known().account_list = linked.as_ref().map(Link::to);
        look(client, linked, call).await
    }

    /// The accounts that the present search has yet to read, the likeliest first.
    async fn unread_accounts(
        &self,
        client: &Client,
        name: &str,
        call: &Call,
    ) -> Result<Vec<Url>, Error> {
        if let Some(urls) = self.known().unread_accounts.clone() {
            return Ok(urls);
        }
        let Some(list) = self.account_list(client, call).await? else { return Ok(Vec::new()) };
        let mut urls: Vec<Url> =
            items(&list.json["Members"]).iter().filter_map(|member| list.link(member)).collect();
        // OpenBMC names an account's resource after its user.
        urls.sort_by_key(|url| path(url).rsplit('/').next() != Some(name));
        urls.truncate(MAX_ACCOUNTS);
        self.known().unread_accounts = Some(urls.clone());
        Ok(urls)
    }
}

/// A resource, or `None` if the device does not show it.
async fn look(client: &Client, url: Option<Url>, call: &Call) -> Result<Option<Reply>, Error> {
    let Some(url) = url else { return Ok(None) };
    let reply = client.in_spare_time(call, client.peek(&url, call)).await?;
    match reply.into_resource(client.secrets()) {
        Err(error) if error.kind() == ErrorKind::Busy => Err(error),
        result => Ok(result.ok()),
    }
}
