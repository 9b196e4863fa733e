//! Remembers who has lately sent kdump's message, in bounded memory.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

/// A magic number and a version, each in the sender's byte order.
const MESSAGES: [[u8; 8]; 2] =
    [[0x40, 0x2a, 0x30, 0x1b, 1, 0, 0, 0], [0x1b, 0x30, 0x2a, 0x40, 0, 0, 0, 1]];
/// For each of two generations.
const MAX_SENDERS: usize = 4096;

/// It belongs to the process, so that a standby which takes over knows who is dumping.
#[derive(Clone, Default)]
pub struct Kdump(Arc<Mutex<Senders>>);

#[derive(Default)]
struct Senders {
    recent: HashMap<IpAddr, Instant>,
    older: HashMap<IpAddr, Instant>,
    /// How many fences listen for each, and its last message. No flood can push these out.
    awaited: HashMap<IpAddr, (usize, Option<Instant>)>,
}

impl Kdump {
    /// Takes in a datagram. Anything but kdump's message is dropped.
    pub fn receive(&self, datagram: &[u8], from: IpAddr) {
        if !MESSAGES.iter().any(|message| message == datagram) {
            return;
        }
        let (from, now) = (from.to_canonical(), tokio::time::Instant::now().into_std());
        let senders = &mut *self.0.lock();
        senders.awaited.entry(from).and_modify(|(_, last)| *last = Some(now));
        if senders.recent.len() >= MAX_SENDERS {
            senders.older = std::mem::take(&mut senders.recent);
        }
        senders.recent.insert(from, now);
    }

    pub(super) fn listen_for(&self, addresses: Vec<IpAddr>) -> Listening {
        let Senders { recent, older, awaited } = &mut *self.0.lock();
        for address in &addresses {
            let last = recent.get(address).or(older.get(address)).copied();
            awaited.entry(*address).or_insert((0, last)).0 += 1;
        }
        Listening { kdump: self.clone(), addresses }
    }
}

/// One fence's interest in one machine's addresses.
pub struct Listening {
    kdump: Kdump,
    addresses: Vec<IpAddr>,
}

impl Listening {
    pub fn last_heard(&self) -> Option<Instant> {
        let senders = self.kdump.0.lock();
        self.addresses.iter().filter_map(|address| senders.awaited.get(address)?.1).max()
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let awaited = &mut self.kdump.0.lock().awaited;
        for address in &self.addresses {
            if awaited.entry(*address).and_modify(|(count, _)| *count -= 1).or_default().0 == 0 {
                awaited.remove(address);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn only_kdumps_message_counts_in_either_byte_order_and_address_family() {
        let [magic, version] = [0x1B30_2A40_u32, 1];
        let little = [magic.to_le_bytes(), version.to_le_bytes()].concat();
        let big = [magic.to_be_bytes(), version.to_be_bytes()].concat();
        let mixed = [magic.to_le_bytes(), version.to_be_bytes()].concat();
        for (datagram, from, known_as, counts) in [
            (&little[..], "192.0.2.1", "192.0.2.1", true),
            (&big, "::ffff:192.0.2.1", "192.0.2.1", true),
            (&big, "2001:db8::1", "2001:db8::1", true),
            (&little, "192.0.2.2", "192.0.2.1", false),
            (&mixed, "192.0.2.1", "192.0.2.1", false),
            (&little[..7], "192.0.2.1", "192.0.2.1", false),
            (&little.repeat(2), "192.0.2.1", "192.0.2.1", false),
        ] {
            let kdump = Kdump::default();
            kdump.receive(datagram, from.parse().unwrap());
            let heard = kdump.listen_for(vec![known_as.parse().unwrap()]).last_heard();
            assert_eq!(heard.is_some(), counts, "{datagram:?} from {from}");
        }
    }

    #[test]
    fn a_flood_takes_bounded_memory_and_hides_no_machine_that_is_waited_for() {
        let (kdump, machine) = (Kdump::default(), "192.0.2.1".parse().unwrap());
        let listening = kdump.listen_for(vec![machine, machine]);
        kdump.receive(&MESSAGES[0], machine);
        for sender in 0..MAX_SENDERS as u128 * 5 {
            kdump.receive(&MESSAGES[0], Ipv6Addr::from(sender).into());
        }
        assert!(listening.last_heard().is_some());
        drop(listening);
        let senders = kdump.0.lock();
        assert!(senders.recent.len() + senders.older.len() <= MAX_SENDERS * 2);
        assert!(senders.awaited.is_empty());
    }
}
