//! Opens an account's one session at a good moment, and closes it.
//!
//! iDRAC logs every request with Basic authentication as a login. So a session takes over
//! once Basic has shown the password to be right. Nothing depends on that succeeding.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};

use super::client::Client;
use crate::{Call, Urgency};

/// How long a login may take. One that is given up may leave a session behind.
const LOGIN_TIME: Duration = Duration::from_secs(60);
/// How long a reading waits for a login, on top of the BMC's usual time for a reply.
const PATIENCE: Duration = Duration::from_secs(1);
/// A logout must not hold up a shutdown; the session lapses anyway.
const LOGOUT_TIME: Duration = Duration::from_secs(3);

/// What the keepers of one account on one endpoint share.
#[derive(Default)]
pub(super) struct Keepers {
    count: AtomicUsize,
    /// Held while a session is opened or closed.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Until when readings wait for the login that is under way.
    awaited_until: Mutex<Option<Instant>>,
}

/// One device's interest in the session. When the last one is dropped, the session is closed.
pub(super) struct SessionKeeper {
    client: Arc<Client>,
}

impl SessionKeeper {
    pub(super) fn new(client: &Arc<Client>) -> Self {
        client.service.keepers.count.fetch_add(1, SeqCst);
        Self { client: Arc::clone(client) }
    }

    fn all(&self) -> &Keepers {
        &self.client.service.keepers
    }

    /// Opens a session if one is due, unless that would cost a fence the time of a slow reply.
    pub(super) async fn tend(&self, call: &Call) {
        let http = &self.client.http;
        let delays_a_fence =
            http.would_delay_fencing() || (http.is_slow() && call.urgency() == Urgency::Fencing);
        if !delays_a_fence
            && self.client.service.account.has_session_to_tend()
            && let Ok(turn) = Arc::clone(&self.all().turn).try_lock_owned()
        {
            let patience = PATIENCE + http.reply_time().mul_f32(1.5);
            *self.all().awaited_until.lock() = Some(Instant::now() + patience);
            let (client, own) = (Arc::clone(&self.client), Call::new(call.urgency(), LOGIN_TIME));
            // A task of its own, so that a call that is dropped does not lose the new token.
            tokio::spawn(async move {
                let _turn = turn;
                if let Err(error) = own.limited(client.replace_basic(&own)).await {
                    tracing::debug!(%error, "no Redfish session; Basic authentication goes on");
                }
            });
        }
        let until = *self.all().awaited_until.lock();
        if let Some(until) = until.filter(|_| self.all().turn.try_lock().is_err()) {
            call.off_the_clock(timeout_at(until, self.all().turn.lock())).await.ok();
        }
    }

    pub(super) fn close(&self) -> impl Future<Output = ()> + use<> {
        let client = Arc::clone(&self.client);
        async move {
            let log_out = async {
                let _turn = client.service.keepers.turn.lock().await;
                client.log_out(&Call::new(Urgency::Fencing, LOGOUT_TIME)).await;
            };
            timeout(LOGOUT_TIME, log_out).await.ok();
        }
    }
}

impl Drop for SessionKeeper {
    /// A reload drops the devices that it has removed, or given another password.
    fn drop(&mut self) {
        if self.all().count.fetch_sub(1, SeqCst) == 1
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(self.close());
        }
    }
}
