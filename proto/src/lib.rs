//! The `fencegate.v1` gRPC API: all that a Rust caller of the gateway depends on.
//!
//! ```no_run
//! use fencegate_proto::tonic::transport::Endpoint;
//! use fencegate_proto::v1::fencing_service_client::FencingServiceClient;
//! use fencegate_proto::v1::{Failure, FenceRequest};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let channel = Endpoint::from_static("unix:fencegate.sock").connect().await?;
//! let request = FenceRequest {
//!     target: "worker-1".into(),
//!     hold_id: "incident-42".into(),
//!     ..Default::default()
//! };
//! match FencingServiceClient::new(channel).fence(request).await {
//!     Ok(reply) => println!("off: {:?}", reply.into_inner().confirmation),
//!     Err(status) => println!("not off: {:?}", Failure::from_status(&status)),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Compatibility
//!
//! `fencegate.v1` only gains things: RPCs, messages, fields and enum values. So build messages
//! with `..Default::default()`, and give every `match` on an enum a wildcard arm. Code that names
//! every field of a message is not covered, nor is the wording of a message for people.
//! [`tonic`] and [`prost_types`] are part of the surface: use them through this crate.

mod failure;

pub use prost_types;
pub use tonic;

/// Messages, client and server of `fencegate.v1`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    include!("generated/fencegate.v1.rs");

    /// The encoded descriptors of this package, for gRPC reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!("generated/descriptors.bin");
}
