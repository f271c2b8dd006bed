//! The model's behaviour, driven through [`Cloud::handle`] on a clock that the tests move.

mod aks;
mod control;
mod dns;
mod gateway;
mod groups;
mod harness;
mod network;
