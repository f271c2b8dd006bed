//! Looks into a container before it is deleted. A list may be behind, so what it shows is read.

use futures::{StreamExt, stream};
use lazuli_api::{ArmId, Kind};
use lazuli_arm::{Arm, ArmError, ErrorClass};
use lazuli_runtime::now;
use serde_json::Value;

use crate::{Failure, Handler, Inspection, Machine, ids_of, perform::read_if_allowed};

/// How many of a container's contents are confirmed. A few are enough for the message, so a full group need
/// not be read entry by entry.
const CONFIRMED_CONTENTS: usize = 4;
const CONCURRENT_READS: usize = 32;
/// How often a child's read may be throttled. The budget waits out each `Retry-After`.
const THROTTLED_TRIES: u32 = 3;

pub(crate) async fn inspect(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    resource: &Value,
) -> Result<Inspection, Failure> {
    let item = machine.item();
    if !machine.takes_children_along() {
        return confirm(arm, machine, handler.contents(arm, item, resource).await?, |_| false).await;
    }
    let mut has_read_children = false;
    loop {
        let Some(contents) = handler.unused_contents(arm, item, resource).await? else {
            return Ok(Inspection::Holds(vec![item.id.clone()]));
        };
        let others = confirm(arm, machine, machine.others_among(resource, &contents)?, |_| false).await?;
        // The children that a parent's own body shows come from no list.
        let mut listed = ids_of(&contents)?;
        listed.retain(|id| !Kind::of(id).is_some_and(|kind| kind.is_marked_on_parent()));
        if has_read_children || listed.is_empty() || others != Inspection::Holds(Vec::new()) {
            return Ok(others);
        }
        if let Some(obstacle) = check_children(arm, machine, resource, listed).await? {
            return Ok(obstacle);
        }
        // Those reads can take minutes, so the last word is another list's.
        has_read_children = true;
    }
}

/// Reads each child that is to go with its parent, since somebody may have replaced it after the state that a list shows.
/// Returns the first that is in the way. One that cannot be read is too, and then goes by itself.
async fn check_children(
    arm: &Arm,
    machine: &Machine,
    resource: &Value,
    children: Vec<ArmId>,
) -> Result<Option<Inspection>, Failure> {
    let reading = children.into_iter().map(|id| async move { (read_patiently(arm, &id).await, id) });
    let mut reads = stream::iter(reading).buffer_unordered(CONCURRENT_READS);
    while let Some((read, id)) = reads.next().await {
        match read {
            Ok(None) if machine.needs_current_list(now()) => return Ok(Some(Inspection::StillLists(id))),
            Ok(child) if machine.others_among(resource, child.as_slice())?.is_empty() => {}
            Ok(_) | Err(_) => return Ok(Some(Inspection::Holds(vec![id]))),
        }
    }
    Ok(None)
}

async fn read_patiently(arm: &Arm, id: &ArmId) -> Result<Option<Value>, ArmError> {
    for _ in 1..THROTTLED_TRIES {
        match arm.read(id).await {
            Err(error) if error.class() == ErrorClass::Throttled => {}
            read => return read,
        }
    }
    arm.read(id).await
}

/// Finds the first few of `contents` that really exist, since a list may still show deleted resources.
/// `is_going` names those that a plan takes as gone.
pub(crate) async fn confirm(
    arm: &Arm,
    machine: &Machine,
    contents: Vec<ArmId>,
    is_going: impl Fn(&ArmId) -> bool,
) -> Result<Inspection, Failure> {
    let (mut confirmed, needs_current_list) = (Vec::new(), machine.needs_current_list(now()));
    for id in contents {
        let Some(resource) = look_up(arm, &id, &is_going).await? else {
            if needs_current_list && confirmed.is_empty() {
                return Ok(Inspection::StillLists(id));
            }
            continue;
        };
        // What Azure has made for a resource of the same group, such as an endpoint's NIC, goes with that.
        let manager = resource["managedBy"].as_str().and_then(|manager| manager.parse::<ArmId>().ok());
        if let Some(manager) = manager.filter(|manager| manager.resource_group() == id.resource_group())
            && look_up(arm, &manager, &is_going).await?.is_none()
        {
            continue;
        }
        confirmed.push(id);
        if confirmed.len() == CONFIRMED_CONTENTS {
            break;
        }
    }
    Ok(Inspection::Holds(confirmed))
}

/// Reads one of a container's contents. One that cannot be read is assumed to exist, and is given as null.
async fn look_up(arm: &Arm, id: &ArmId, is_going: impl Fn(&ArmId) -> bool) -> Result<Option<Value>, Failure> {
    if is_going(id) || is_going(&id.root()) {
        return Ok(None);
    }
    // A child of an unknown type, such as a scale set's address, may have no URL of its own.
    if arm.kind_of(id).is_none() && id.root() != *id {
        return Ok(Some(Value::Null));
    }
    Ok(read_if_allowed(arm, id).await?.unwrap_or(Some(Value::Null)))
}
