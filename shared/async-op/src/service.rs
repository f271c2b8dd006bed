//! A resource service, which is the handlers of its kinds.

use lazuli_api::{
    ArmId, Kind, Owner, Service,
    v1::{Inputs, RetiredRange},
};
use lazuli_arm::{Arm, ArmError};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{Description, DesiredItem, Discovered, Failure, Handler, InvalidItem, discovery::Purpose, marks};

/// How many passes that are to write may be starting at once. More would finish no sooner when the processor is the
/// limit, and each takes memory and a connection to ARM.
const STARTING_PASSES: usize = 128;

/// The handlers that one program runs.
pub struct ResourceService {
    service: Service,
    handlers: Vec<Box<dyn Handler>>,
    pub(crate) starting_passes: Semaphore,
}

impl ResourceService {
    /// Creates a service from its handlers. The first handler that matches a type is used, so a kind with `*`
    /// in its ARM type must come after the more specific kinds.
    pub fn new(service: Service, handlers: Vec<Box<dyn Handler>>) -> Self {
        Self { service, handlers, starting_passes: Semaphore::new(STARTING_PASSES) }
    }

    /// Which service this is.
    pub fn service(&self) -> Service {
        self.service
    }

    /// The kinds that it has handlers for.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.handlers.iter().map(|handler| handler.kind())
    }

    /// The handler for the resource with this id.
    pub fn handler(&self, id: &ArmId) -> Result<&dyn Handler, InvalidItem> {
        let resource_type = id.resource_type();
        let handler = self.handlers.iter().find(|handler| handler.kind().has_type(&resource_type));
        handler.map(AsRef::as_ref).ok_or_else(|| InvalidItem::Type(id.clone()))
    }

    /// The handler for the item with these inputs.
    pub fn handler_for(&self, inputs: Option<&Inputs>) -> Result<&dyn Handler, InvalidItem> {
        self.handler(&inputs.map_or("", |inputs| &inputs.id).parse()?)
    }

    /// Lists the networks in a group's subscription that bear the mark of one of an installation's stacks.
    pub async fn networks(
        &self,
        arm: &Arm,
        group: &ArmId,
        installation: &str,
    ) -> Result<Vec<RetiredRange>, ArmError> {
        let mut all = Vec::new();
        for handler in &self.handlers {
            let marked = |(resource, ranges): (Value, Vec<String>)| {
                let network = resource["id"].as_str()?;
                let stack = Owner::stack_in(
                    installation,
                    &network.parse().ok()?,
                    marks::owner_tag(handler.kind(), &resource)?,
                )?;
                Some(RetiredRange { network: network.into(), stack, ranges, ..RetiredRange::default() })
            };
            all.extend(handler.networks(arm, group).await?.into_iter().filter_map(marked));
        }
        Ok(all)
    }

    /// Lists this service's resources in a group. Each is followed by its children, unless it cannot be
    /// managed.
    pub async fn discover(
        &self,
        arm: &Arm,
        group: &ArmId,
        purpose: Purpose,
    ) -> Result<Vec<Discovered>, Failure> {
        let mut all = Vec::new();
        let is_child = |kind: Kind| self.kinds().any(|parent| is_inside(kind, parent));
        for handler in self.handlers.iter().filter(|handler| !is_child(handler.kind())) {
            for parent in discover(handler.as_ref(), arm, group, &Value::Null, purpose).await? {
                let mut children = Vec::new();
                for inner in self.handlers.iter().filter(|inner| is_inside(inner.kind(), handler.kind())) {
                    if parent.is_manageable() {
                        children.extend(
                            discover(inner.as_ref(), arm, &parent.id()?, parent.resource(), purpose).await?,
                        );
                    }
                }
                all.push(parent);
                all.extend(children);
            }
        }
        Ok(all)
    }
}

fn is_inside(kind: Kind, parent: Kind) -> bool {
    kind.arm_type.rsplit_once('/').is_some_and(|(above, _)| above == parent.arm_type)
}

async fn discover(
    handler: &dyn Handler,
    arm: &Arm,
    parent: &ArmId,
    body: &Value,
    purpose: Purpose,
) -> Result<Vec<Discovered>, Failure> {
    let arm = &arm.for_kind(handler.kind());
    let found = match purpose {
        Purpose::Import => handler.discover(arm, parent, body).await?,
        Purpose::Search => handler.search(arm, parent, body).await?,
    };
    Ok(found.into_iter().map(|discovered| discovered.by(handler.kind())).collect())
}

/// All the outputs of a resource that is as declared.
pub(crate) async fn describe(
    handler: &dyn Handler,
    arm: &Arm,
    item: &DesiredItem,
    resource: &Value,
) -> Description {
    let mut description = handler.describe(item, resource);
    handler.fetch_outputs(arm, item, resource, &mut description).await;
    description
}
