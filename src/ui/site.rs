//! Gives the page for a URL. Browsers that show the same URL share the work.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::hosts::Hosts;
use super::model::Model;
use super::pages::{self, Location, Page};
use super::summary::Summary;

/// A browser keeps one open for each tab that is in view.
pub const MAX_STREAMS: usize = 64;
/// How long a summary, and the pages made from it, are used.
const CACHE_TIME: Duration = Duration::from_millis(300);

pub struct Site {
    pub model: Mutex<Model>,
    pub hosts: Hosts,
    pub streams: Arc<Semaphore>,
    cache: Mutex<Option<Cache>>,
}

struct Cache {
    made: Instant,
    summary: Summary,
    pages: HashMap<Location, Arc<Page>>,
}

impl Site {
    pub fn new(model: Model, hosts: Hosts) -> Arc<Self> {
        let streams = Arc::new(Semaphore::new(MAX_STREAMS));
        Arc::new(Self { model: model.into(), hosts, streams, cache: Mutex::default() })
    }

    pub fn page(&self, location: &Location) -> Arc<Page> {
        let (mut cache, model) = (self.cache.lock(), self.model.lock());
        cache.take_if(|cache| cache.made.elapsed() > CACHE_TIME);
        let Cache { summary, pages, .. } = cache.get_or_insert_with(|| Cache {
            summary: Summary::of(&model),
            made: Instant::now(),
            pages: HashMap::new(),
        });
        if let Some(page) = pages.get(location) {
            return Arc::clone(page);
        }
        let page = Arc::new(pages::render(&model, summary, location));
        if pages.len() < MAX_STREAMS {
            pages.insert(location.clone(), Arc::clone(&page));
        }
        page
    }
}
