//! Types that are not modelled: written and deleted at once, and stored as given.

use serde_json::Value;

use super::{Change, Pace, Provider, Write};
use crate::model::arm_error::ArmError;
use crate::model::operations::Operations;
use crate::model::store::{Resource, Store};

pub struct Foreign;

impl Provider for Foreign {
    fn plan(&self, _: &Write<'_>, body: Value) -> Result<(Change, Pace), ArmError> {
        Ok((Change::to(body), Pace::Immediate))
    }

    fn plan_delete(&self, _: &Store, _: &Operations, _: &Resource) -> Result<Option<f64>, ArmError> {
        Ok(None)
    }
}
