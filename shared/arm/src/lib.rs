//! Azure Resource Manager over HTTPS: credentials, errors and paging.
//!
//! Each request is sent once. Whether and when to try again is the caller's decision, which it can
//! store.

mod client;
mod credential;
mod error;
mod response;
mod settings;
mod target;

pub use client::{Arm, Precondition};
pub use error::{ArmError, ErrorClass, Fault};
pub use response::Response;
pub use settings::{ArmSettings, SettingsError};
pub use target::{Target, api_version};
