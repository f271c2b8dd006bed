//! The I/O behind each of the machine's actions.

use lazuli_api::ArmId;
use lazuli_arm::{Arm, ArmError, ErrorClass, Precondition, Response, Target};
use serde_json::Value;

use crate::{
    Action, Failure, Found, Handler, Machine, Observation, Outcome, Write, inspect::inspect,
    listing::SharedList, machine::child_in, service::describe,
};

/// Carries out one action, and returns its outcome for the machine, or `None` for [`Action::Rest`].
pub async fn perform(arm: &Arm, handler: &dyn Handler, machine: &Machine, action: Action) -> Option<Outcome> {
    let item = machine.item();
    Some(match action {
        Action::Rest => return None,
        Action::Observe { shown } => Outcome::Observed(observe(arm, handler, machine, shown).await),
        Action::Inspect(resource) => {
            Outcome::Inspected(inspect(arm, handler, machine, &resource).await, resource)
        }
        Action::Describe(resource) => Outcome::Described(describe(handler, arm, item, &resource).await),
        Action::Poll(url) => Outcome::Polled(arm.get(Target::Link(&url)).await),
        Action::Write(write) => Outcome::Written(match send(arm, handler, machine, write).await {
            Err(error) => Err(register_if_missing(arm, machine, error).await),
            sent => sent,
        }),
    })
}

async fn send(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    write: Write,
) -> Result<Response, ArmError> {
    let id = &machine.target();
    match write {
        Write::Put { mut body, precondition } => {
            if let Some(other) =
                handler.other_subscription(machine.item()).filter(|_| precondition == Precondition::Absent)
            {
                arm.unreserved().ensure_registered(&other, &id.provider()).await?;
            }
            handler.correct(&mut body);
            if let Some(properties) = body.get_mut("properties") {
                crate::remove_paths(properties, handler.read_only());
            }
            arm.put(id, &body, &precondition).await
        }
        Write::Act(action) => arm.post(Target::Below(id, action)).await,
        Write::Tags(change, tags) => arm.change_tags(id, change, &tags).await,
        Write::Delete { precondition } => arm.delete(id, &precondition).await,
    }
}

async fn register_if_missing(arm: &Arm, machine: &Machine, error: ArmError) -> ArmError {
    if machine.may_register() { Box::pin(arm.register_after(&machine.item().id, error)).await } else { error }
}

/// Does the same as [`perform`], but shares a read with the `siblings` where that saves calls.
pub(crate) async fn perform_with_siblings(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    action: Action,
    siblings: Option<SharedList>,
    follows_poll: bool,
) -> Option<Outcome> {
    if let (Action::Observe { shown: None }, Some(siblings)) = (&action, siblings) {
        let item = machine.item();
        if item.rules.existing {
            let observing = async {
                let resource = siblings.read(arm, &item.id, machine.is_settled()).await?;
                declare(arm, handler, machine, Read::of(resource)).await
            };
            return Some(Outcome::Observed(Box::pin(observing).await));
        }
        if machine.may_be_embedded()
            && !machine.is_removing()
            && let Some(observed) =
                Box::pin(observe_in_parent(arm, handler, machine, &siblings)).await.transpose()
        {
            return Some(Outcome::Observed(observed));
        }
        if follows_poll
            && machine.may_read_back_from_list()
            && let Some(observation) = Box::pin(observe_in_list(arm, handler, machine, siblings)).await
        {
            return Some(Outcome::Observed(Ok(observation)));
        }
    }
    perform(arm, handler, machine, action).await
}

/// Observes the resource in a shared list. A list can only confirm, so this returns `None` unless the entry
/// is ours and just as declared.
async fn observe_in_list(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    siblings: SharedList,
) -> Option<Box<Observation>> {
    let entry = siblings.read_back(arm, &machine.item().id).await?;
    let observation = declare(arm, handler, machine, Read::of(Some(entry))).await.ok()?;
    is_confirmation(machine, &observation).then_some(observation)
}

/// Observes a child that was created with its parent, in a read of the parent that its siblings share. Returns `None`
/// unless the child is ours and just as declared.
async fn observe_in_parent(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    siblings: &SharedList,
) -> Result<Option<Box<Observation>>, Failure> {
    let Some(id) = machine.item().locking_parent() else { return Ok(None) };
    let parent = siblings.recent_parent(arm, &id).await?;
    let Some(child) = parent.as_ref().and_then(|parent| child_in(parent, machine.item())) else {
        return Ok(None);
    };
    let observation = declare(arm, handler, machine, Read { parent, ..Read::of(Some(child)) }).await?;
    Ok(Some(observation).filter(|observation| is_confirmation(machine, observation)))
}

fn is_confirmation(machine: &Machine, Observation { found, declaration, .. }: &Observation) -> bool {
    declaration.as_ref().is_some_and(|declaration| machine.is_content_with(found, declaration))
}

async fn observe(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    shown: Option<Value>,
) -> Result<Box<Observation>, Failure> {
    let item = machine.item();
    let mut read = Read { is_shown: shown.is_some(), ..Read::of(shown) };
    if let Some(id) = item.locking_parent().filter(|_| machine.may_be_embedded()) {
        read.parent = arm.read(&id).await?;
        read.resource = read.parent.as_ref().and_then(|parent| child_in(parent, item));
    }
    if read.resource.is_none() && !machine.may_create_unread(lazuli_runtime::now()) {
        read = match arm.read(&item.id).await {
            Ok(resource) => Read::of(resource),
            Err(error) => return Err(register_if_missing(arm, machine, error).await.into()),
        };
    }
    declare(arm, handler, machine, read).await
}

/// What is known of a resource so far.
struct Read {
    resource: Option<Value>,
    /// The parent, if it has been read already.
    parent: Option<Value>,
    is_shown: bool,
}

impl Read {
    fn of(resource: Option<Value>) -> Self {
        Self { resource, parent: None, is_shown: false }
    }
}

async fn declare(
    arm: &Arm,
    handler: &dyn Handler,
    machine: &Machine,
    Read { mut resource, parent, is_shown }: Read,
) -> Result<Box<Observation>, Failure> {
    let item = machine.item();
    resource.iter_mut().for_each(|resource| handler.interpret(resource));
    let parent = match item.locking_parent().filter(|_| !item.rules.existing && parent.is_none()) {
        Some(id) => arm.read(&id).await?,
        None => parent,
    };
    let stand_in = match machine.stand_in_to_read(parent.as_ref()) {
        Some(id) => arm.read(&id).await?,
        None => None,
    };
    let found = Found { parent, stand_in, ..machine.found(resource) };
    // A resource that is made again from its stand-in is declared as an update of that.
    let model = machine.own_stand_in(&found).filter(|_| found.resource.is_none());
    let model = model.map(|stand_in| Found { resource: Some(stand_in.clone()), ..found.clone() });
    let declaration = if machine.is_removing() {
        None
    } else {
        Some(handler.declare(arm, item, model.as_ref().unwrap_or(&found)).await?)
    };
    let equivalent = match declaration.as_ref().filter(|_| found.resource.is_none()) {
        Some(declaration) => handler.equivalent(arm, item, declaration).await?,
        None => None,
    };
    let children = if found.resource.is_none() { machine.children_to_embed() } else { Vec::new() };
    let embedded = children
        .into_iter()
        .filter_map(|child| handler.embedded_body(&child).map(|body| (child, body)))
        .collect();
    let embedded_paths = match machine.as_embedded() {
        Some(earlier) => Some(handler.declare(arm, &earlier, &found).await?.clearable()),
        None => None,
    };
    let secret_checks = arm.secret_checks();
    let mut observation = Box::new(Observation {
        found,
        declaration,
        shown: is_shown,
        equivalent,
        secret_checks,
        embedded,
        embedded_paths,
        ..Observation::default()
    });
    // The coordinator has checked the manifest, but could not know what outputs would add to it.
    if let Err(refusal) = arm.identity().allow_spec(
        item.kind,
        &item.id,
        item.inputs.spec.as_ref().filter(|_| !machine.status().has_been_ready()),
    ) && machine.will_write(&observation)
    {
        return Err(ArmError::Forbidden(refusal.message).into());
    }
    if let Some(id) = machine.group_to_check(&observation) {
        observation.group = read_if_allowed(arm, &id).await?.map(|group| (id, group));
    }
    for id in machine.ids_to_check(&observation) {
        let resource = read_if_allowed(arm, &id).await?.flatten();
        if let Some(owner) = resource.and_then(|resource| machine.foreign_owner_of(&id, &resource)) {
            observation.closed = Some((id, owner));
            break;
        }
    }
    Ok(observation)
}

/// Reads a resource other than the item's own, which the item's identity may not be allowed to do. The outer
/// `None` means that it cannot be read, and the inner one that the resource is absent.
pub(crate) async fn read_if_allowed(arm: &Arm, id: &ArmId) -> Result<Option<Option<Value>>, Failure> {
    match arm.read_any(id).await {
        Err(error) if error.class() == ErrorClass::Persistent => Ok(None),
        read => Ok(read?),
    }
}
