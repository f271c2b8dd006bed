//! Role assignments.
//!
//! An assignment's name is derived from what the manifest says, and not from the principal's id. So its ARM id
//! is known before the principal exists, and stays the same when the principal is made again.

use sha2::{Digest, Sha256};

use super::prelude::*;
use crate::{
    ItemKey, Role, digest, output, placeholder, reference,
    v1::{Identity, RoleAssignment, StackSpec},
};

/// An entry of `roleAssignments`.
pub const ROLE_ASSIGNMENT: Kind = Kind(&Traits {
    name: "RoleAssignment",
    noun: "role assignment",
    list: "roleAssignments",
    arm_type: "Microsoft.Authorization/roleAssignments",
    api_version: "2022-04-01",
    service: Service::RESOURCES,
    condition: "RoleAssignmentsReady",
    // An assignment has no tags. Its handler keeps this map at the end of the `description`.
    mark: MarkLocation::Metadata(TagMap { path: &["marks"], max: 2, ..TagMap::USUAL }),
    when_foreign: WhenForeign::Use,
    guard: Guard::Unguarded,
    contents: Contents::Unchecked,
    footprint: Footprint::None,
    parent: ParentTie::Loose,
    creation: Creation::Unconditional,
    listing: Listing::AcrossScopes,
    // A principal that Azure still does not know after this long does not exist.
    deadline: Duration::from_mins(10),
    limits: Limits::NONE,
    errors: ErrorCodes {
        ambiguous: &[],
        contention: &["PrincipalNotFound", "RoleAssignmentExists"],
        persistent: &[],
        advice: &[],
    },
    hooks: Hooks {
        // Azure refuses a second assignment of one role to one principal, however the manifest spells them.
        occupies: |id, _| Some(Occupancy { key: scope_key(id), is_exclusive: true }),
        refuse_identity,
        covers_its_parent: |_| true,
        grants_access: true,
        can_move: true,
        may_drop_mark: true,
        ..Hooks::NONE
    },
});

pub(super) const SECTION: Section = Section {
    kind: ROLE_ASSIGNMENT,
    placement: Placement::Top(|spec| entries(&spec.role_assignments)),
    message: descriptor::<RoleAssignment>,
    name: names::NETWORK_RESOURCE,
    child_lists: &[],
    renamed_properties: &[("role", "roleDefinitionId"), ("principal", "principalId"), ("name", "scope")],
    bindings: &[],
    outputs: &[],
    validate,
    hooks: SectionHooks {
        expand,
        texts: |spec| match spec {
            Spec::RoleAssignment(assignment) => {
                vec![
                    ("principal".into(), Text::Public(&mut assignment.principal)),
                    ("role".into(), Text::Public(&mut assignment.role)),
                ]
            }
            _ => Vec::new(),
        },
        azure_name,
        ..SectionHooks::NONE
    },
};

impl Entry for RoleAssignment {
    fn common(&self) -> Common<'_> {
        let arm_type = ROLE_ASSIGNMENT.0.arm_type;
        let anchor = Anchor { field: "scope", parent: &self.scope, arm_type, azure_name: &self.azure_name };
        Common { anchor: Some(anchor), ..common!(self) }
    }

    fn to_spec(&self) -> Spec {
        Spec::RoleAssignment(Self { share_with: Vec::new(), ..self.clone() })
    }
}

const ROLE: Rule = Rule {
    description: "a role's name, GUID or ARM id, or the path of a role definition",
    allows: |text| {
        let is_id_without_guid = text.starts_with('/') && Role::written(text).guid.is_none();
        text.len() <= 512
            && text.trim() == text
            && !text.contains(char::is_control)
            && !is_id_without_guid
            && !placeholder::is_in(text)
            && !reference::has_syntax(text)
    },
};

const PRINCIPAL: Rule = Rule {
    description: "the path of an item, a GUID, or a reference such as $(managedClusters/NAME:kubeletObjectId)",
    allows: |text| placeholder::is_in(text) || (names::GUID.allows)(text),
};

/// Derives the assignment's GUID. The stack's group goes into it, so that two stacks that grant the same on a
/// shared resource do not claim one id.
fn azure_name(stack: &StackSpec, spec: &Spec, scope: &str) -> Option<String> {
    let Spec::RoleAssignment(RoleAssignment { role, principal, .. }) = spec else { return None };
    let parts = [&stack.subscription_id, &stack.resource_group, scope, role, principal];
    let hash = Sha256::digest(parts.join("\n").to_lowercase());
    Some(uuid::Builder::from_random_bytes(*hash.first_chunk()?).into_uuid().to_string())
}

fn scope_key(id: &ArmId) -> ItemKey {
    let siblings = id.as_str().strip_suffix(id.name()).unwrap_or_default();
    ItemKey(digest(siblings.to_lowercase().as_bytes()))
}

fn expand(spec: &mut Spec) {
    let Spec::RoleAssignment(assignment) = spec else { return };
    if reference::is_path(&assignment.role) {
        assignment.role = format!("$({})", assignment.role);
    }
    if reference::is_path(&assignment.principal) {
        assignment.principal = format!("$({}:{})", assignment.principal, output::PRINCIPAL_ID);
        if assignment.principal_type.is_empty() {
            assignment.principal_type = "ServicePrincipal".into();
        }
    }
}

fn refuse_identity(identity: &Identity, id: &ArmId, spec: Option<&Spec>) -> Option<String> {
    let Some(Spec::RoleAssignment(assignment)) = spec else { return None };
    Role::written(&assignment.role).refusal(identity, id.resource_group().is_none())
}

fn validate(scope: &mut Scope, Subject { item, .. }: Subject, taken: &mut Taken) {
    let Some(Spec::RoleAssignment(assignment)) = &item.spec else { return };
    scope.unique_path(item, taken);
    scope.name("role", &assignment.role, &ROLE);
    scope.name("principal", &assignment.principal, &PRINCIPAL);
    scope.optional("azureName", &assignment.azure_name, &names::GUID);
    let rule = "required, unless `principal` is the path of an item";
    scope.refuse_if(assignment.principal_type.is_empty(), "principalType", rule);
}
