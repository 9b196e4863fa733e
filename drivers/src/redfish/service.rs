//! What the devices of one account on one BMC share.
//!
//! A gateway may have a hundred thousand of these, so what it keeps between calls is kept small.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use url::{Position, Url};

use super::account::Account;
use super::chassis::Index;
use super::discovery::Discovery;
use super::keeper::Keepers;
use super::privilege::Privilege;
use super::reply::Reply;

pub(super) const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const USUAL_PATHS: [&str; 4] =
    ["/redfish/v1/Systems", "/redfish/v1/AccountService", "/redfish/v1/Chassis", SESSIONS];

pub(super) struct Service {
    pub(super) root_url: Url,
    pub(super) account: Account,
    pub(super) root: Mutex<Option<Arc<Root>>>,
    pub(super) keepers: Keepers,
    pub(super) privilege: Privilege,
    pub(super) discovery: Discovery,
    pub(super) chassis: Index,
}

impl Service {
    pub(super) fn new(root_url: Url, account: Account) -> Self {
        let (root, keepers, privilege, discovery, chassis) = Default::default();
        Self { root_url, account, root, keepers, privilege, discovery, chassis }
    }
}

/// The service root's links.
#[derive(Default)]
pub(super) struct Root {
    pub(super) systems: Option<Link>,
    pub(super) account_service: Option<Link>,
    pub(super) chassis: Option<Link>,
    pub(super) sessions: Option<Link>,
}

impl Root {
    pub(super) fn of(reply: &Reply) -> Self {
        let link = |value| reply.link(value).as_ref().map(Link::to);
        Self {
            systems: link(&reply.json["Systems"]),
            account_service: link(&reply.json["AccountService"]),
            chassis: reply.link_here(&reply.json["Chassis"]).as_ref().map(Link::to),
            sessions: link(&reply.json["Links"]["Sessions"]),
        }
    }
}

/// The path and query of a resource on the BMC, in a fraction of a [`Url`]'s memory.
#[derive(Clone, PartialEq)]
pub(super) struct Link(Cow<'static, str>);

impl Link {
    pub(super) fn to(url: &Url) -> Self {
        let text = &url[Position::BeforePath..Position::AfterQuery];
        let usual = USUAL_PATHS.into_iter().find(|usual| *usual == text);
        Self(usual.map_or_else(|| text.to_owned().into(), Cow::Borrowed))
    }

    /// Not by `join`, to which a path that begins with `//` names a host.
    pub(super) fn on(&self, service: &Service) -> Url {
        let (path, query) =
            self.0.split_once('?').map_or((&*self.0, None), |it| (it.0, Some(it.1)));
        let mut url = service.root_url.clone();
        url.set_path(path);
        url.set_query(query);
        url
    }
}
