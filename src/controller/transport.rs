//! How the controller's calls reach a gateway: over gRPC, or in the simulation without a network.

use std::sync::Arc;

use async_trait::async_trait;
use fencegate_proto::v1 as api;
use parking_lot::Mutex;
use tonic::{Response, Status};

use crate::client::{self, Client, ConnectError};

pub type Reply<T> = Result<T, Status>;

#[async_trait]
pub trait Transport: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Rpcs>, ConnectError>;

    /// Makes the next `connect` look for the leading gateway anew.
    fn disconnect(&self);
}

/// The RPCs that the controller uses.
#[async_trait]
pub trait Rpcs: Send {
    async fn status(
        &mut self,
        request: api::GetPowerStatusRequest,
    ) -> Reply<api::GetPowerStatusResponse>;
    async fn check(&mut self, request: api::CheckTargetRequest) -> Reply<api::CheckTargetResponse>;
    async fn fence(&mut self, request: api::FenceRequest) -> Reply<api::FenceResponse>;
    async fn confirm_off(
        &mut self,
        request: api::ConfirmOffRequest,
    ) -> Reply<api::ConfirmOffResponse>;
    async fn isolate(&mut self, request: api::IsolateRequest) -> Reply<api::IsolateResponse>;
    async fn confirm_isolated(
        &mut self,
        request: api::ConfirmIsolatedRequest,
    ) -> Reply<api::ConfirmIsolatedResponse>;
    async fn holds(&mut self, request: api::ListHoldsRequest) -> Reply<api::ListHoldsResponse>;
    async fn release(&mut self, request: api::ReleaseRequest) -> Reply<api::ReleaseResponse>;
    async fn power_on(&mut self, request: api::PowerOnRequest) -> Reply<api::PowerOnResponse>;
    /// Nothing but a report depends on it, so a stand-in may do without.
    async fn events(&mut self, _: api::ListEventsRequest) -> Reply<api::ListEventsResponse> {
        Ok(api::ListEventsResponse::default())
    }
}

/// One connection for all calls, which is replaced when the certificates change.
pub struct Grpc(Mutex<Arc<client::Gateway>>);

impl Grpc {
    pub fn new(connection: client::Gateway) -> Arc<Self> {
        Arc::new(Self(Mutex::new(connection.into())))
    }

    pub fn connection(&self) -> Arc<client::Gateway> {
        Arc::clone(&self.0.lock())
    }

    /// Calls in flight go on over the old one.
    pub fn replace(&self, connection: client::Gateway) {
        *self.0.lock() = connection.into();
    }
}

#[async_trait]
impl Transport for Grpc {
    async fn connect(&self) -> Result<Box<dyn Rpcs>, ConnectError> {
        Ok(Box::new(self.connection().client().await?))
    }

    fn disconnect(&self) {
        self.connection().disconnect();
    }
}

#[async_trait]
impl Rpcs for Client {
    async fn status(
        &mut self,
        request: api::GetPowerStatusRequest,
    ) -> Reply<api::GetPowerStatusResponse> {
        Client::get_power_status(self, request).await.map(Response::into_inner)
    }

    async fn check(&mut self, request: api::CheckTargetRequest) -> Reply<api::CheckTargetResponse> {
        Client::check_target(self, request).await.map(Response::into_inner)
    }

    async fn fence(&mut self, request: api::FenceRequest) -> Reply<api::FenceResponse> {
        Client::fence(self, request).await.map(Response::into_inner)
    }

    async fn confirm_off(
        &mut self,
        request: api::ConfirmOffRequest,
    ) -> Reply<api::ConfirmOffResponse> {
        Client::confirm_off(self, request).await.map(Response::into_inner)
    }

    async fn isolate(&mut self, request: api::IsolateRequest) -> Reply<api::IsolateResponse> {
        Client::isolate(self, request).await.map(Response::into_inner)
    }

    async fn confirm_isolated(
        &mut self,
        request: api::ConfirmIsolatedRequest,
    ) -> Reply<api::ConfirmIsolatedResponse> {
        Client::confirm_isolated(self, request).await.map(Response::into_inner)
    }

    async fn holds(&mut self, request: api::ListHoldsRequest) -> Reply<api::ListHoldsResponse> {
        Client::list_holds(self, request).await.map(Response::into_inner)
    }

    async fn release(&mut self, request: api::ReleaseRequest) -> Reply<api::ReleaseResponse> {
        Client::release(self, request).await.map(Response::into_inner)
    }

    async fn power_on(&mut self, request: api::PowerOnRequest) -> Reply<api::PowerOnResponse> {
        Client::power_on(self, request).await.map(Response::into_inner)
    }

    async fn events(&mut self, request: api::ListEventsRequest) -> Reply<api::ListEventsResponse> {
        Client::list_events(self, request).await.map(Response::into_inner)
    }
}
