//! Tests that need real servers or real mounts. `integration/run` installs what they need, and runs them.
#![allow(clippy::unwrap_used)]

mod servers;
mod stores;
