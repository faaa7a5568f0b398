//! The filer without a mount.

mod churn;
mod client;
mod content;
mod faults;
mod fence;
mod layout;
mod leases;
mod model;
mod round_trips;
mod sharing;
mod tap;
