//! The status page: a read-only client of the API, rendered on the server.
//!
//! [`follow`] and [`cluster`] keep one [`Model`] current. Pages are made from that alone, so a
//! browser causes no call to the gateway or to Kubernetes.

mod attention;
mod cluster;
mod fences;
mod follow;
mod hosts;
mod http;
mod inventory;
mod model;
mod pages;
mod site;
mod summary;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join3};
use tokio::net::TcpListener;

pub use cluster::ClusterSource;
pub use hosts::{Hosts, host_name};
use model::Model;
use site::Site;

use crate::client::Gateway;

pub struct Settings {
    pub gateway: Gateway,
    /// Without one, nothing is asked of Kubernetes.
    pub cluster: Option<ClusterSource>,
    pub hosts: Hosts,
    /// The label that groups the machines, unless a URL names another.
    pub rack_label: String,
}

/// Where a browser on this machine finds a page that listens at `address`.
pub fn url(address: SocketAddr) -> String {
    match address.ip().is_unspecified() {
        true => format!("http://localhost:{}/", address.port()),
        false => format!("http://{address}/"),
    }
}

/// Serves until it is dropped.
pub fn serve(listener: TcpListener, settings: Settings) -> LocalBoxFuture<'static, ()> {
    let Settings { gateway, cluster, hosts, rack_label } = settings;
    let model = Model {
        gateways: gateway.args().gateway.iter().map(ToString::to_string).collect(),
        cluster: cluster.as_ref().map(|_| model::Cluster::default()),
        rack_label,
        ..Model::default()
    };
    let site = Site::new(model, hosts);
    Box::pin(async move {
        let of_gateway = follow::run(&gateway, &site.model).boxed_local();
        let of_cluster = cluster::run(cluster, &site.model).boxed_local();
        join3(of_gateway, of_cluster, http::serve(listener, &site).boxed_local()).await;
    })
}
