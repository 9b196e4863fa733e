//! The built binary, against simulated devices and third-party emulators.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod access;
mod agent;
mod agent_pacemaker;
mod api;
mod bench;
mod ceph;
mod cli_connection;
mod cli_isolation;
mod cli_maintenance;
mod cli_odd_barriers;
mod cli_odd_gateway;
mod cli_power;
mod cli_reading;
mod cli_standalone;
mod clouds;
mod compatibility;
mod configuration;
mod descriptors;
mod durability;
mod ec2;
mod failover;
mod false_off;
mod feeds;
mod go;
mod import;
mod install;
mod ipmi;
mod kubernetes;
mod libvirt;
mod libvirt_transports;
mod lifecycle;
mod limits;
mod observability;
mod redfish;
mod reload;
mod reload_tls;
mod slow_bmc;
mod snmp;
mod support;
mod together;
mod virtual_machine;
mod vsphere;
mod vsphere_lab;
mod vsphere_scope;
