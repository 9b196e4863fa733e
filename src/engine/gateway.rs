//! A gateway for one term as leader: its start, its stop, and the calls that it takes.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::Urgency::{self, Fencing, Routine};
use fencegate_proto::v1;
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Clock, Engine, Goal, Kdump, Locked, Operation, Store, StoreError, Supervisors, Tasks, barriers,
    check, fence, isolate, on, probe, providers, pursue, reload, status, watch,
};
use crate::inventory::{Inventory, Selector};
use crate::rules::isolation::Terms;
use crate::rules::{self, Entry, Records, Release, Request, State};
use crate::views::{self, Note, Outcome, unknown_target};

const TICK: Duration = Duration::from_secs(1);
/// For each of logging out and the last write, so that a dead device or disk cannot block an exit.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);

pub struct Gateway {
    pub(crate) engine: Arc<Engine>,
    /// It outlasts the other tasks, to write what they leave.
    writer: Tasks,
    /// When it took up an earlier gateway's state, if it did.
    resumed: Option<Instant>,
    /// The number of the newest event from before this term.
    pub last_earlier_event: u64,
}

impl Gateway {
    /// Takes up the stored state: pending fences go on, and held machines are watched.
    pub fn start(
        inventory: Inventory,
        store: Box<dyn Store>,
        records: Records,
        clock: Clock,
        kdump: Option<Kdump>,
    ) -> Result<Arc<Self>, StoreError> {
        let resumed = (!records.is_empty()).then(Instant::now);
        let locked = Locked::restore(records, clock.now())?;
        let last_earlier_event = locked.history.newest();
        let (to_watch, watched) = mpsc::unbounded_channel();
        let (to_switch_off, isolating) = mpsc::unbounded_channel();
        let (to_tend, placed) = mpsc::unbounded_channel();
        let supervisors = Supervisors { to_watch, to_switch_off, to_tend };
        let engine = Arc::new(Engine::new(locked, clock, store.lease(), kdump, supervisors));
        let mut targets = engine.state(|state| rules::reload::resume(state, inventory));
        targets.sort_by(|one, other| one.name.cmp(&other.name));

        let (writer, shared) = (Tasks::default(), Arc::clone(&engine));
        writer.spawn(async move {
            let take = |changes: &mut _| shared.locked(|locked| locked.take_changes(changes));
            shared.journal.write(store, take).await;
        });
        engine.tasks.spawn(watch::supervise(Arc::clone(&engine), watched));
        engine.tasks.spawn(barriers::supervise(Arc::clone(&engine), placed));
        fence::resume_all(&engine);
        engine.tasks.spawn(isolate::supervise(Arc::clone(&engine), isolating));
        probe::start(&engine, &targets);
        let shared = Arc::clone(&engine);
        engine.tasks.spawn(async move {
            loop {
                sleep(TICK).await;
                shared.state(State::tick);
                shared.state(rules::reload::forget_former_targets);
            }
        });
        Ok(Arc::new(Self { engine, writer, resumed, last_earlier_event }))
    }

    /// Fails if a gateway could not start from these records.
    pub fn check_records(records: Records) -> Result<(), StoreError> {
        Locked::restore(records, Clock::new(jiff::Timestamp::now).now()).map(drop)
    }

    /// Ends all work where it stands; a pending fence stays pending in the store.
    pub async fn stop(&self) {
        self.engine.tasks.stop().await;
        let targets = self.engine.state(|state| state.machines.entries.clone());
        let devices = targets.iter().flat_map(|target| target.devices.iter().chain(&target.feeds));
        if timeout(CLOSE_LIMIT, join_all(devices.map(|it| it.driver.close()))).await.is_err() {
            tracing::warn!("some devices did not answer a logout in time");
        }
        self.engine.journal.close();
        if timeout(CLOSE_LIMIT, self.writer.wait()).await.is_err() {
            tracing::warn!("the last write did not end in time; nothing acknowledged is lost");
        }
    }

    /// Fails once another gateway may have taken over.
    pub fn check_lease(&self) -> Outcome<()> {
        self.engine.journal.check_lease()
    }

    pub fn store_health(&self) -> Outcome<()> {
        self.engine.journal.health()
    }

    /// Fails while the store would not take a new hold.
    pub fn store_room(&self) -> Outcome<()> {
        self.store_health().and_then(|()| self.engine.journal.check_room())
    }

    pub fn inventory_version(&self) -> u64 {
        *self.engine.reloads.borrow()
    }

    /// Lets a list or a metric look at everything of one moment.
    pub fn inspect<T>(&self, look: impl FnOnce(&Locked) -> T) -> T {
        self.engine.locked(|locked| look(locked))
    }

    /// The number of the newest event that is durable. Later ones are not shown yet.
    pub fn last_event(&self) -> u64 {
        self.engine.journal.progress().borrow().last_event
    }

    pub async fn await_event_after(&self, cursor: u64) -> Outcome<()> {
        let mut progress = self.engine.journal.progress();
        let news = async { progress.wait_for(|it| it.last_event > cursor).await.is_ok() };
        self.engine.tasks.unless_stopping(news.map(Ok)).await.map(drop)
    }

    /// Whether this could be the providerID of a machine in `reach`. It asks no device.
    pub fn could_provide(&self, name: &str, reach: &Selector) -> bool {
        providers::in_reach(&self.engine, name, reach).is_some()
    }

    /// Returns how many targets are new or changed.
    pub fn reconfigure(&self, inventory: Inventory) -> usize {
        reload::reconfigure(&self.engine, inventory)
    }

    /// The known target of this name, or of another spelling of this providerID.
    pub fn find(&self, name: &str) -> Option<Arc<Entry>> {
        providers::find(&self.engine, name)
    }

    /// Asks the providers if need be. A target outside `reach` is as unknown as a wrong name.
    pub async fn resolve(&self, name: &str, reach: &Selector, at: Urgency) -> Outcome<Arc<Entry>> {
        let look_up = || providers::look_up(&self.engine, name, reach, at);
        let found = match self.find(name) {
            Some(known) => known,
            None => self.engine.tasks.unless_stopping(look_up()).await?,
        };
        if reach.matches(&found.labels) { Ok(found) } else { Err(unknown_target(name)) }
    }

    pub async fn status(&self, request: Request) -> Outcome<v1::GetPowerStatusResponse> {
        let mut operation = Operation::new(&self.engine, request, Routine);
        let outcome = self.engine.tasks.unless_stopping(status::status(&mut operation)).await;
        self.hurry_sightings();
        outcome.map_err(|mut failure| {
            let target = operation.target.id;
            self.engine.state(|state| {
                failure.maintenance = state.maintenance(target).map(views::maintenance);
                failure.holds = views::holds(state.holds_on(target));
            });
            operation.explain(failure)
        })
    }

    pub async fn check(&self, request: Request) -> Outcome<v1::CheckReport> {
        let mut operation = Operation::new(&self.engine, request, Routine);
        let outcome = self.engine.tasks.unless_stopping(check::check(&mut operation)).await;
        self.hurry_sightings();
        outcome
    }

    /// What a caller is shown is written at once. It does not wait, so a stuck store stops no reading.
    fn hurry_sightings(&self) {
        if self.engine.state(|state| state.has_new_sightings()) {
            self.engine.journal.wake();
        }
    }

    pub async fn confirm_off(&self, request: Request) -> Outcome<v1::Confirmation> {
        fence::confirm_off(&self.engine, request).await
    }

    pub async fn fence(
        &self,
        request: Request,
        id: &str,
        only_if_off: bool,
    ) -> Outcome<v1::FenceResponse> {
        let request = Request { hold_id: Some(id.into()), ..request };
        self.engine.check_room_for_hold(&request)?;
        fence::fence(&self.engine, request, only_if_off).await
    }

    pub async fn isolate(&self, request: Request, terms: &Terms) -> Outcome<v1::IsolateResponse> {
        self.engine.check_room_for_hold(&request)?;
        isolate::isolate(&self.engine, request, terms).await
    }

    pub async fn confirm_isolated(
        &self,
        request: Request,
        terms: &Terms,
    ) -> Outcome<v1::Isolation> {
        isolate::confirm(&self.engine, request, terms).await
    }

    pub async fn power_off(&self, request: Request) -> Outcome<v1::Confirmation> {
        let mut operation = Operation::new(&self.engine, request, Fencing);
        let outcome =
            self.engine.tasks.unless_stopping(pursue(&mut operation, Goal::SwitchOff)).await;
        operation.audited(outcome).await
    }

    pub async fn power_on(&self, request: Request) -> Outcome<v1::PowerOnResponse> {
        // The gateway before may just have seen a power-on work, and a stale off would hide that.
        let settled = self.resumed.map(|resumed| resumed + request.target.timing.settle);
        if let Some(settled) = settled.filter(|settled| Instant::now() < *settled) {
            self.engine.tasks.unless_stopping(sleep_until(settled).map(Ok)).await?;
        }
        on::power_on(&self.engine, request).await
    }

    pub async fn attest(&self, request: Request) -> Outcome<v1::Attestation> {
        let mut operation = Operation::new(&self.engine, request, Fencing);
        let outcome = self.engine.tasks.unless_stopping(status::attest(&mut operation)).await;
        operation.audited(outcome).await
    }

    pub async fn end_attestation(&self, request: Request) -> Outcome<Option<v1::Attestation>> {
        let end = |state: &mut State| Ok(state.withdraw_attestations(&request));
        Ok(self.change(&request, end).await?.as_ref().map(views::attestation))
    }

    pub async fn set_maintenance(
        &self,
        request: Request,
        length: Duration,
    ) -> Outcome<v1::SetMaintenanceResponse> {
        if !length.is_zero() {
            self.engine.journal.check_room()?;
        }
        let set = |state: &mut State| {
            let previous = state.set_maintenance(&request, length)?;
            Ok(views::maintenance_set(state, &request.target, previous))
        };
        self.change(&request, set).await
    }

    /// Makes a durable change that asks no device.
    async fn change<T>(
        &self,
        request: &Request,
        change: impl FnOnce(&mut State) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut is_made = false;
        let work = async {
            let reply = self.engine.state(change)?;
            is_made = true;
            self.engine.journal.flush().await.map(|()| reply)
        };
        let outcome = self.engine.tasks.unless_stopping(work).await;
        let outcome = if is_made { outcome.map_err(after_a_change) } else { outcome };
        Operation::new(&self.engine, request.clone(), Routine).audited(outcome).await
    }

    pub async fn release(&self, release: &Release) -> Outcome<v1::ReleaseResponse> {
        let target = self.find(&release.target);
        let labels = match &target {
            Some(target) if release.reach.matches(&target.labels) => Some((*target.labels).clone()),
            Some(_) => return Err(unknown_target(&release.target)),
            // A providerID that has not been looked up yet may be about to be fenced.
            None => providers::in_reach(&self.engine, &release.target, &release.reach)
                .map(|it| Arc::unwrap_or_clone(it.labels)),
        };
        let id = target.as_ref().map(|target| target.id);
        let outcome = self.engine.state(|state| rules::release(state, release, id, labels));
        let outcome: Outcome<_> = outcome.map_err(Into::into);
        if let (Err(refusal), Some(target)) = (&outcome, &target) {
            let heading =
                release.heading(&target.labels, release.hold_id.as_deref().unwrap_or_default());
            self.engine.record(heading, Note::failed(refusal));
        }
        let written = self.engine.journal.flush().await.map_err(after_a_change);
        let released = outcome.and_then(|released| written.map(|()| released))?;
        let lifting = isolate::await_lifts(&self.engine, &released.barriers).await;
        Ok(views::released(released, lifting))
    }
}

/// A change is in force before it is written, and neither a failed write nor a stop undoes it.
fn after_a_change(mut failure: Box<v1::Failure>) -> Box<v1::Failure> {
    failure.may_have_taken_effect = true;
    failure
}
