//! The way from a controller to the kubelets' ports, and what its probes make of it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::kubelet::is_kernel_alive;
use crate::controller::probe::Answer;
use crate::controller::prober::Answers;
use crate::testing::simulation::scenario::Fault;
use crate::testing::simulation::world::{World, with_world};
use crate::testing::simulation::{millis, secs};

const INTERVAL: Duration = millis(500);

/// Stands in for one controller's probes. A single lost packet is enough for them.
pub async fn run(answers: &Answers) {
    let nodes = with_world(|world| world.cluster.kubelets.len());
    let mut last_answers: Vec<Option<Instant>> = vec![None; nodes];
    let (mut blocked_until, mut is_lossy) = (vec![Duration::ZERO; nodes], false);
    loop {
        with_world(|world| inject_fault(world, &mut blocked_until, &mut is_lossy));
        for (at, last_answer) in last_answers.iter_mut().enumerate() {
            let gets_through = with_world(|world| {
                let is_dropped = is_lossy && !world.faults_stopped && world.rng.u8(..5) == 0;
                is_kernel_alive(world, at) && blocked_until[at] <= world.now() && !is_dropped
            });
            let answer = match *last_answer {
                _ if gets_through => Answer::Answering,
                Some(since) => Answer::LostSince(since),
                None => Answer::Unknown,
            };
            *last_answer = gets_through.then(Instant::now).or(*last_answer);
            answers.report(&format!("m{at}"), answer);
        }
        sleep(INTERVAL).await;
    }
}

fn inject_fault(world: &mut World, blocked_until: &mut [Duration], is_lossy: &mut bool) {
    if !world.injects(Fault::BlockedProbes, 12) {
        return;
    }
    let until = world.now() + world.below(secs(40));
    match world.rng.usize(..blocked_until.len() + 2) {
        0 => *is_lossy = !*is_lossy,
        1 => {
            world.note(format_args!("a controller reaches no node until {until:?}"));
            blocked_until.fill(until);
        }
        node => {
            world.note(format_args!("a firewall hides m{} until {until:?}", node - 2));
            blocked_until[node - 2] = until;
        }
    }
}
