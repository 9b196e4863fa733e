//! The pages, as HTML. Text from a user or a device goes through [`parts::text`].
//!
//! All links are relative, so a proxy can serve the pages under any path.

mod cluster;
mod fleet;
mod frame;
mod history;
mod machine;
mod overview;
mod parts;
mod timeline;

use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;

pub use frame::document;

use super::model::Model;
use super::summary::Summary;

/// An open page loads anew when its server has been upgraded.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The parameters of a URL. Each page takes those that it knows, and empty is the same as absent.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Params {
    name: String,
    q: String,
    show: String,
    by: String,
    group: String,
    page: String,
    kind: String,
    since: String,
    before: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location {
    /// Without the first slash.
    path: String,
    params: Params,
}

impl Location {
    pub fn new(path: &str, params: Params) -> Self {
        Self { path: path.into(), params }
    }
}

pub struct Page {
    pub status: StatusCode,
    pub title: String,
    /// The header, and the three parts of the content. A live update sends whole parts, so what
    /// changes every second is kept apart from what is large.
    pub parts: [String; 4],
}

/// What a page has besides its frame.
struct Content {
    status: StatusCode,
    title: String,
    parts: [Markup; 3],
}

impl Content {
    fn new(title: impl Into<String>, parts: [Markup; 3]) -> Self {
        Self { status: StatusCode::OK, title: title.into(), parts }
    }

    fn notice(status: StatusCode, title: &str, explanation: Markup) -> Self {
        let notice = html! { section.card.notice { h1 { (title) } p { (explanation) } } };
        Self { status, title: title.into(), parts: [notice, html! {}, html! {}] }
    }
}

pub fn render(model: &Model, summary: &Summary, location: &Location) -> Page {
    let Location { path, params } = location;
    let content = match path.as_str() {
        "cluster" => cluster::page(model),
        "" | "machine" | "history" if !summary.freshness.has_data() => Content::notice(
            StatusCode::OK,
            "No data yet",
            html! { "Nothing is known about any machine until a gateway has answered." },
        ),
        "" => overview::page(model, summary, params),
        "machine" => machine::page(model, summary, &params.name),
        "history" => history::page(model, params),
        _ => Content::notice(
            StatusCode::NOT_FOUND,
            "No such page",
            html! { "Go to " a href="./" { "the overview" } "." },
        ),
    };
    let [first, second, third] = content.parts;
    Page {
        status: content.status,
        title: frame::title(&content.title, summary),
        parts: [frame::header(summary, path), first, second, third].map(Markup::into_string),
    }
}
