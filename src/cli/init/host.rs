//! The management host's name, for when `--host` gives none.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::{UdpSocket, lookup_host};
use tokio::time::timeout;

use crate::certs::ServerName;
use crate::cli::output;

const LOOKUP_TIME: Duration = Duration::from_secs(5);

/// An address is better than a name: pods seldom resolve a bare host name, and their DNS server
/// may be on the node that has died.
pub async fn this_machine() -> Result<ServerName, &'static str> {
    let address = timeout(LOOKUP_TIME, address_towards_cluster()).await.ok().flatten();
    let name = || Some(fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().to_owned());
    let found = address.map(|it| it.to_string()).or_else(name).filter(|it| it != "localhost");
    let host: ServerName = (found.and_then(|text| text.parse().ok()))
        .ok_or("cannot tell how the cluster reaches this machine; pass --host, or --in-cluster")?;
    output::warning(format_args!(
        "the controller will look for the gateway on this machine, as {}; unless pods reach it so, \
         and it is none of the nodes, remove the folder and run init with --host or --in-cluster",
        host.host()
    ));
    Ok(host)
}

/// The own end of the route to the kubeconfig's API server. To connect a UDP socket sends nothing.
async fn address_towards_cluster() -> Option<IpAddr> {
    let kubeconfig = kube::config::Kubeconfig::read().ok()?;
    let current = kubeconfig.current_context.as_ref()?;
    let context = kubeconfig.contexts.iter().find(|it| it.name == *current)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|it| it.name == context.cluster)?;
    let url: http::Uri = cluster.cluster.as_ref()?.server.as_ref()?.parse().ok()?;
    let host = url.host()?.trim_matches(['[', ']']);
    let server = lookup_host((host, url.port_u16().unwrap_or(443))).await.ok()?.next()?;
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(server).await.ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|own| !own.is_loopback())
}
