//! The resources that a search has yet to read. Calls share it, and any of them may be dropped.

use std::collections::VecDeque;

use tokio::time::Instant;
use url::Url;

#[derive(Default)]
pub(super) struct Unread {
    urls: VecDeque<Url>,
    /// When a call first found nothing left to read.
    pub(super) finished: Option<Instant>,
}

impl Unread {
    pub(super) fn add(&mut self, url: Url) {
        self.urls.push_back(url);
    }

    /// Gives each in turn, so that concurrent calls divide them. It stays until it has been read.
    pub(super) fn take_turn(&mut self) -> Option<Url> {
        let Some(url) = self.urls.pop_front() else {
            self.finished.get_or_insert_with(Instant::now);
            self.urls.shrink_to_fit();
            return None;
        };
        self.urls.push_back(url.clone());
        Some(url)
    }

    pub(super) fn mark_read(&mut self, url: &Url) {
        self.urls.retain(|unread| unread != url);
    }
}
