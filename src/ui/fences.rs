//! Splits one machine's history into its fences.

use fencegate_proto::v1::{Event, EventKind};

/// All that happened under one hold, or during one power-off without a hold.
pub struct Fence<'a> {
    /// Oldest first, and never empty.
    pub events: Vec<&'a Event>,
    pub hold: &'a str,
    is_over: bool,
}

/// `events` and the result are oldest first.
pub fn of<'a>(events: &[&'a Event]) -> Vec<Fence<'a>> {
    use EventKind::*;
    let mut fences: Vec<Fence> = Vec::new();
    for &event in events {
        let (hold, kind) = (event.hold_id.as_str(), event.kind());
        if matches!(kind, ProbeFailed | ProbeRecovered | MaintenanceStarted | MaintenanceEnded) {
            continue;
        }
        // A barrier is lifted, and a device's log read, also after the release.
        let is_late = matches!(kind, BarrierLifted | EventLog);
        let own = fences.iter_mut().rev().find(|fence| match hold {
            "" => !fence.is_over || is_late,
            _ => fence.hold == hold && (!fence.is_over || is_late),
        });
        let begins = match hold {
            "" => kind == SendingOff,
            // The history may have dropped the start of a hold that still stands.
            _ => !matches!(kind, Failed | Released) && !is_late,
        };
        match own {
            Some(fence) => {
                fence.events.push(event);
                fence.is_over |= match fence.hold {
                    "" => matches!(kind, ConfirmedOff | Failed),
                    _ => kind == Released && !hold.is_empty(),
                };
            }
            None if begins => fences.push(Fence { events: vec![event], hold, is_over: false }),
            None => {}
        }
    }
    fences
}
