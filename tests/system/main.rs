//! Lazuli's promises, checked against its real processes. They are one binary, so that the harness
//! is linked and the programs are built once.

#![allow(clippy::unwrap_used)]

mod actors;
mod api;
mod cluster;
mod crashes;
mod drift;
mod events;
mod failures;
mod lifecycle;
mod ownership;
mod rules;
mod running;
mod served;
mod updates;
