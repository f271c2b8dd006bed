//! Resources of any ARM type that has no kind of its own.

use serde_json::{Value, json};

use super::{
    prelude::*,
    resource_types::{self as types, LOCK, VAULT_SECRET},
};
use crate::{
    RESERVED_TAG_PREFIX, has_secret, is_secret_name, output,
    raw::{members_named, overlaps},
    reference, struct_to_json, to_json,
    v1::Resource,
};

/// A lock waits for everything in its scope, so the work and the stored state grow with the number of locks.
const MAX_LOCKS: usize = 20;
const MAX_OUTPUTS: usize = 32;

const NAME_IS_TAKEN: &[&str] = &[
    "AlreadyInUse",
    "NameAlreadyExists",
    "NameUnavailable",
    "RegistryNameAlreadyInUse",
    "ServerNameAlreadyExists",
    "StorageAccountAlreadyExists",
    "StorageAccountAlreadyTaken",
    "StorageAccountInAnotherResourceGroup",
];

/// An entry of `resources`.
pub const RESOURCE: Kind = Kind(&Traits {
    name: "Resource",
    noun: "resource",
    list: "resources",
    arm_type: "*",
    api_version: "",
    service: Service::RESOURCES,
    condition: "ResourcesReady",
    mark: MarkLocation::TagsIfSupported(TagMap::USUAL),
    when_foreign: WhenForeign::Stall,
    guard: Guard::UnlessHarmless(types::is_harmless),
    contents: Contents::PartlyListed,
    footprint: Footprint::Itself,
    parent: ParentTie::TakesTurns,
    // A storage account or a database server reads as absent for a while after its write was accepted.
    creation: Creation::Hidden,
    // Nothing says that a list of an unknown type shows what a read does.
    listing: Listing::SubscriptionWide,
    // A gateway or a large database may take hours.
    deadline: Duration::from_hours(4),
    limits: Limits::NONE,
    errors: ErrorCodes {
        ambiguous: &[],
        contention: &[
            "ConcurrentFederatedIdentityCredentialsWritesForSingleManagedIdentity",
            "ContainerBeingDeleted",
            "ServerBusyWithOtherOperation",
            "ServerIsBusy",
            "ServiceBusy",
            "StorageAccountIsNotProvisioned",
            "StorageAccountOperationInProgress",
        ],
        persistent: &[
            "InvalidApiVersionParameter",
            "InvalidResourceNamespace",
            "InvalidResourceType",
            "NoRegisteredProviderFound",
        ],
        advice: &[
            (NAME_IS_TAKEN, "The name must be unique in all of Azure, so give another `azureName`"),
            (
                &["ConflictError", "VaultAlreadyExists"],
                "If a deleted vault holds the name, recover it (`createMode: recover`), purge it yourself, or \
                 give another `azureName`",
            ),
            (
                &["ScopeLocked"],
                "Remove the lock that is named; Lazuli removes only the locks that leave its manifests",
            ),
            (
                &["MissingSubscriptionRegistration"],
                "Lazuli may not register the provider, so run: az provider register --namespace NAMESPACE",
            ),
        ],
    },
    hooks: Hooks {
        refuse_identity: |identity, id, spec| types::refuse_identity(identity, id, || to_json(&spec)),
        covers_its_parent: types::covers_its_parent,
        may_drop_mark: true,
        ..Hooks::NONE
    },
});

pub(super) const SECTION: Section = Section {
    kind: RESOURCE,
    placement: Placement::Top(|spec| entries(&spec.resources)),
    message: descriptor::<Resource>,
    name: names::NETWORK_RESOURCE,
    child_lists: &[],
    renamed_properties: &[],
    bindings: &[],
    outputs: &[output::PRINCIPAL_ID, output::CLIENT_ID],
    validate,
    hooks: SectionHooks {
        follows: locked_items,
        texts: |spec| match spec {
            Spec::Resource(Resource { body: Some(body), .. }) => vec![("body".into(), Text::Raw(body))],
            _ => Vec::new(),
        },
        declared_outputs: |spec| match spec {
            Spec::Resource(resource) => resource.outputs.keys().cloned().collect(),
            _ => Vec::new(),
        },
        ..SectionHooks::NONE
    },
};

impl Entry for Resource {
    fn common(&self) -> Common<'_> {
        let anchor = Anchor {
            field: "parent",
            parent: &self.parent,
            arm_type: &self.r#type,
            azure_name: &self.azure_name,
        };
        Common { anchor: Some(anchor), api_version: &self.api_version, ..common!(self, tags, placed) }
    }

    fn to_spec(&self) -> Spec {
        Spec::Resource(Self { share_with: Vec::new(), ..self.clone() })
    }
}

const API_VERSION: Rule = Rule {
    description: "a version of ARM's API, such as 2024-05-01",
    allows: |text| names::word(text, 3..=40, ".-", "") && text.starts_with(|c: char| c.is_ascii_digit()),
};

const AZURE_NAME: Rule = Rule {
    description: "up to 260 characters, with no reference and none of / \\ ? # %, and with no space or dot at its end",
    allows: |text| {
        text.chars().count() <= 260
            && !text.contains(|c: char| c.is_control() || "/\\?#%".contains(c))
            && !reference::has_syntax(text)
            && text.trim().trim_end_matches('.') == text
    },
};

const OUTPUT_PATH: Rule = Rule {
    description: "a path in ARM's JSON, such as properties.vaultUri or properties.rules[0].id",
    allows: |text| text.len() <= 256 && text.split('.').all(|key| names::word(key, 1..=256, "_-[]", "]")),
};

/// Returns the items that a lock would hinder, so that it is made after them and removed before them. That
/// includes what merely refers to a locked resource, such as its private endpoint.
fn locked_items(graph: &Graph, lock: &Item) -> Vec<usize> {
    let is_lock = |item: &Item| item.kind == RESOURCE && types::is(&item.id, LOCK);
    if !is_lock(lock) || graph.items.iter().filter(|item| is_lock(item)).nth(MAX_LOCKS).is_some() {
        return Vec::new();
    }
    let scope = lock.id.parent();
    let is_locked = |id: &ArmId| scope.as_ref().is_none_or(|scope| id.is_within(scope));
    let items = graph.items.iter().enumerate();
    items
        .filter(|(_, item)| !is_lock(item) && item.named_ids().any(is_locked))
        .map(|(index, _)| index)
        .collect()
}

fn validate(scope: &mut Scope, Subject { graph, item, .. }: Subject, taken: &mut Taken) {
    let Some(Spec::Resource(resource)) = &item.spec else { return };
    scope.name("apiVersion", &resource.api_version, &API_VERSION);
    scope.optional("azureName", &resource.azure_name, &AZURE_NAME);
    scope.unique_path(item, taken);
    if let Some(kind) = Kind::all().find(|kind| *kind != RESOURCE && kind.has_type(&resource.r#type)) {
        scope.report(
            "type",
            format!("a {} has a place of its own in a manifest: see `{}`", kind.noun, kind.list),
        );
    } else if let Some(why) = types::why_refused(&resource.r#type) {
        scope.report("type", format!("{} is not allowed, because {why}", resource.r#type));
    }
    let is_placed = !resource.subscription_id.is_empty() || !resource.resource_group.is_empty();
    let rule = "it says where the resource is, so leave out subscriptionId and resourceGroup";
    scope.refuse_if(is_placed && !resource.parent.is_empty(), "parent", rule);
    if types::is(&item.id, LOCK) && taken.count(LOCK) > MAX_LOCKS {
        scope.report("type", format!("a stack may have {MAX_LOCKS} locks"));
    }
    check_outputs(scope, resource, item);
    check_body(scope, resource, item);

    let collection = resource.r#type.rsplit('/').next().unwrap_or_default();
    let parent = item.anchor.map(|parent| &graph.items[parent]).filter(|_| item.id.root() != item.id);
    if let Some(parent) = parent.filter(|parent| lists_inline(parent, collection)) {
        let rule = "declare them in one way, since each write would undo the other";
        scope.report("parent", format!("{} lists its `{collection}` in its own body; {rule}", parent.path));
    }
}

fn lists_inline(parent: &Item, collection: &str) -> bool {
    let body = if let Some(Spec::Resource(parent)) = &parent.spec { parent.body.as_ref() } else { None };
    let members = body.into_iter().flat_map(|body| &body.fields);
    let properties = members.filter_map(|(key, value)| match &value.kind {
        Some(prost_types::value::Kind::StructValue(inner)) if key.eq_ignore_ascii_case("properties") => {
            Some(inner)
        }
        _ => None,
    });
    let mut keys = properties.chain(&parent.extra_properties).flat_map(|properties| properties.fields.keys());
    keys.any(|key| key.eq_ignore_ascii_case(collection))
}

/// Whether the body has a secret at, above or below a path.
fn meets_a_secret(body: &Value, steps: &[&str]) -> bool {
    match (body, steps) {
        // Azure may show a list in another order.
        (Value::Array(entries), [_, rest @ ..]) => entries.iter().any(|entry| meets_a_secret(entry, rest)),
        (Value::Object(_), [step, rest @ ..]) => members_named(body, step).any(|it| meets_a_secret(it, rest)),
        _ => has_secret(body),
    }
}

fn check_outputs(scope: &mut Scope, resource: &Resource, item: &Item) {
    let raw = |value: &Option<prost_types::Struct>| value.as_ref().map(struct_to_json).unwrap_or_default();
    let bodies = (!item.secrets.is_empty())
        .then(|| [raw(&resource.body), json!({"properties": raw(&item.extra_properties)})]);
    scope.refuse_if(
        resource.outputs.len() > MAX_OUTPUTS,
        "outputs",
        &format!("an item may have {MAX_OUTPUTS}"),
    );
    for (name, path) in resource.outputs.iter().take(MAX_OUTPUTS) {
        let field = format!("outputs.{name}");
        scope.name(&field, name, &names::PLAIN);
        scope.name(&field, path, &OUTPUT_PATH);
        let steps: Vec<&str> = path.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
        scope.refuse_if(
            is_secret_name(path) || bodies.iter().flatten().any(|body| meets_a_secret(body, &steps)),
            &field,
            "outputs are stored and shown, so none may be a secret",
        );
    }
}

fn check_body(scope: &mut Scope, resource: &Resource, item: &Item) {
    let Some(body) = resource.body.as_ref().map(struct_to_json) else { return };
    let own = [
        ("name", item.id.name()),
        ("type", &resource.r#type),
        ("id", item.id.as_str()),
        ("apiVersion", &resource.api_version),
    ];
    for (key, value) in own {
        let differs = |given: &Value| !given.as_str().is_some_and(|given| given.eq_ignore_ascii_case(value));
        let rule = format!("the item's own fields make it {value:?}, so leave it out");
        scope.refuse_if(members_named(&body, key).any(differs), &format!("body.{key}"), &rule);
    }
    for tags in members_named(&body, "tags").filter(|tags| !tags.is_null()) {
        let is_reserved = |key: &String| {
            key.to_lowercase().starts_with(RESERVED_TAG_PREFIX) || crate::placeholder::is_in(key)
        };
        let is_plain =
            tags.as_object().is_some_and(|tags| !tags.keys().any(is_reserved)) && !has_secret(tags);
        let rule = format!(
            "must be a map with no secret, whose names are plain and do not start with `{RESERVED_TAG_PREFIX}`"
        );
        scope.refuse_if(!is_plain, "body.tags", &rule);
        for key in overlaps(&to_json(&resource.tags), tags) {
            scope.report(&format!("body.tags.{key}"), "the item's `tags` set it too; keep one of the two");
        }
    }
    let extra = item.extra_properties.as_ref().map(struct_to_json).unwrap_or_default();
    for properties in members_named(&body, "properties") {
        for path in overlaps(properties, &extra) {
            scope.report(&format!("extraProperties.{path}"), "`body` sets it too; keep one of the two");
        }
        let is_literal =
            types::is(&item.id, VAULT_SECRET) && !members_named(properties, "value").all(has_secret);
        scope.refuse_if(is_literal, "body.properties.value", names::USE_A_SECRET);
    }
}
