//! The installation's templates and address pools, with the stacks that use them.

mod changes;
mod describe;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
    sync::Arc,
};

use lazuli_api::{
    ArmId, ErrorCode, Graph, nearest,
    v1::{DefinitionRecord, Error, Stack, StoredTemplate, TemplateRevision, TemplateUse},
};

use crate::{AddressPool, Addresses, Defined, Earlier, Supply, Template, resolve};

/// A change of one stored record. It takes effect when [`Library::absorb`] is given it.
#[derive(Clone, Debug)]
pub struct Write {
    /// The record's key.
    pub key: String,
    /// The record, or `None` to remove it.
    pub record: Option<DefinitionRecord>,
}

/// A stack as it is to be stored.
#[derive(Debug)]
pub struct Resolved {
    /// The stack, rendered and with its ranges.
    pub stack: Stack,
    /// Its items.
    pub graph: Graph,
    /// What it has been rendered from.
    pub template: Option<TemplateUse>,
}

/// The templates and address pools.
#[derive(Debug, Default)]
pub struct Library {
    /// The address pools, and what is taken in them.
    pub addresses: Addresses,
    records: BTreeMap<String, DefinitionRecord>,
    /// The revisions, by their keys.
    compiled: HashMap<String, Arc<Template>>,
    /// The stacks of each template, by `namespace/name`.
    users: HashMap<String, BTreeMap<String, User>>,
    template_of: HashMap<String, String>,
}

#[derive(Debug)]
struct User {
    revision: u32,
    digest: String,
    is_deleting: bool,
}

fn template_key(name: &str) -> String {
    format!("template.{name}")
}

/// A key that follows from the content can be written again, however late, without harm.
fn revision_key(name: &str, digest: &str) -> String {
    format!("template.{name}.{digest}")
}

fn pool_key(name: &str) -> String {
    format!("pool.{name}")
}

fn range_key(network: &ArmId) -> String {
    format!("range.{}", network.key())
}

/// The revision of this number and content, or else one of this content. A restored stack may have another number.
fn find<'a>(template: &'a StoredTemplate, number: u32, digest: &str) -> Option<&'a TemplateRevision> {
    template.revisions.iter().filter(|it| it.digest == digest).max_by_key(|it| it.number == number)
}

impl Library {
    /// Whether the record with this key is an address pool.
    pub fn supplies_ranges(key: &str) -> bool {
        key.starts_with(&pool_key(""))
    }

    /// Takes in a record that has been stored, read or removed. One that is no longer valid is an error, and is left out.
    pub fn absorb(&mut self, Write { key, record }: Write) -> Result<(), String> {
        let old = self.records.remove(&key).unwrap_or_default();
        self.compiled.remove(&key);
        if let Some(pool) = old.pool {
            self.addresses.set_pool(&pool.definition.unwrap_or_default().name, None);
        }
        if let Some(network) = old.range.and_then(|range| range.network.parse::<ArmId>().ok()) {
            self.addresses.set_retired(network.key(), None);
        }
        let Some(record) = record else { return Ok(()) };
        let source =
            record.revision.as_ref().or(record.pool.as_ref().and_then(|pool| pool.definition.as_ref()));
        let defined = source.map(Defined::read).transpose();
        match defined.map_err(|problems| Error::listing(ErrorCode::Invalid, problems).message)? {
            Some(Defined::Template(template)) => drop(self.compiled.insert(key.clone(), Arc::new(template))),
            Some(Defined::AddressPool(mut pool)) => {
                pool.is_descending = record.pool.as_ref().is_some_and(|stored| stored.is_descending);
                self.addresses.set_pool(&pool.name.clone(), Some(pool));
            }
            None => {}
        }
        if let Some(range) = &record.range {
            let network: ArmId = range.network.parse().map_err(|cause| format!("{cause}"))?;
            self.addresses.set_retired(network.key(), Some(range.clone()));
        }
        self.records.insert(key, record);
        Ok(())
    }

    /// Notes which template a stack, given as `namespace/name`, now uses.
    pub fn set_user(&mut self, stack: &str, template: Option<&TemplateUse>, is_deleting: bool) {
        if let Some(old) = self.template_of.remove(stack)
            && let Some(users) = self.users.get_mut(&old)
            && users.remove(stack).is_some()
            && users.is_empty()
        {
            self.users.remove(&old);
        }
        if let Some(TemplateUse { name, revision, digest, .. }) = template {
            self.template_of.insert(stack.into(), name.clone());
            let user = User { revision: *revision, digest: digest.clone(), is_deleting };
            self.users.entry(name.clone()).or_default().insert(stack.into(), user);
        }
    }

    /// The stacks of a template that are not being deleted, in order and from `first` on.
    pub fn stacks_of<'a>(
        &'a self,
        template: &str,
        first: &'a str,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let all = self.users.get(template).into_iter();
        let from_first =
            all.flat_map(move |users| users.range::<str, _>((Bound::Included(first), Bound::Unbounded)));
        from_first.filter(|(_, user)| !user.is_deleting).map(|(stack, _)| stack.as_str())
    }

    /// A template's list of revisions.
    pub fn stored(&self, name: &str) -> Result<&StoredTemplate, Error> {
        self.records.get(&template_key(name)).and_then(|record| record.template.as_ref()).ok_or_else(|| {
            let names =
                self.records.values().filter_map(|record| Some(record.template.as_ref()?.name.as_str()));
            let hint = nearest(name, names).map(|name| format!("; did you mean {name}?")).unwrap_or_default();
            Error::new(ErrorCode::NotFound, format!("there is no template {name:?}{hint}"))
        })
    }

    fn pool(&self, name: &str) -> Result<&AddressPool, Error> {
        let missing = || Error::new(ErrorCode::NotFound, format!("there is no address pool {name:?}"));
        self.addresses.pools().get(name).ok_or_else(missing)
    }

    /// The revision that a new stack gets.
    pub fn default_revision(&self, template: &StoredTemplate) -> u32 {
        let is_listed = template.revisions.iter().any(|it| it.number == template.rolled_out);
        let newest = template.revisions.last().map_or(0, |it| it.number);
        if is_listed && self.users.contains_key(&template.name) { template.rolled_out } else { newest }
    }

    /// A revision with its number. The default is the newest.
    pub fn revision(&self, name: &str, number: Option<u32>) -> Result<(u32, &Arc<Template>), Error> {
        let revisions = &self.stored(name)?.revisions;
        let listed = revisions.iter().rfind(|it| number.is_none_or(|number| it.number == number));
        let found =
            listed.and_then(|it| Some((it.number, self.compiled.get(&revision_key(name, &it.digest))?)));
        found.ok_or_else(|| {
            let all: Vec<String> = revisions.iter().map(|it| it.number.to_string()).collect();
            let message = format!(
                "the template {name} lacks the revision {}; it lists {}",
                number.unwrap_or(0),
                all.join(", ")
            );
            Error::new(ErrorCode::NotFound, message)
        })
    }

    /// The number of the revision whose digest starts as a stamp in Azure says.
    pub fn stamped_revision(&self, name: &str, digest: &str) -> Result<u32, Error> {
        let found = self.stored(name)?.revisions.iter().rfind(|it| it.digest.starts_with(digest));
        found.map(|it| it.number).ok_or_else(|| {
            let message = format!(
                "Azure shows that the stack has been rolled out to a revision of the template {name} which this store lacks; \
                 apply that template first, or resume the stack to go back to the stored revision"
            );
            Error::new(ErrorCode::Conflict, message)
        })
    }

    /// The number that a restored stack's revision has here. It is 0 if the template has no such revision.
    pub fn number_of(&self, used: &TemplateUse) -> u32 {
        let number = |template| find(template, used.revision, &used.digest).map_or(0, |it| it.number);
        self.stored(&used.name).map_or(used.revision, number)
    }

    /// Renders a valid manifest, and allocates its ranges. A stack keeps the revision that it `uses`, unless `move_to`
    /// names another.
    pub fn resolve(
        &self,
        manifest: Stack,
        uses: Option<&TemplateUse>,
        move_to: Option<u32>,
        earlier: &Earlier,
    ) -> Result<Resolved, Error> {
        let namespace = manifest.namespace().to_owned();
        let supply = Supply { addresses: &self.addresses, namespace: &namespace };
        let revision = manifest.template().map(|name| {
            let stored = self.stored(name)?;
            let number = match (move_to, uses.filter(|uses| uses.name == name)) {
                (Some(number), _) => number,
                (None, None) => self.default_revision(stored),
                (None, Some(uses)) => find(stored, uses.revision, &uses.digest).map(|it| it.number).ok_or_else(|| {
                    let message = format!("the template {name} lacks this stack's revision; restore that, or roll another out");
                    Error::new(ErrorCode::Conflict, message)
                })?,
            };
            self.revision(name, Some(number))
        });
        let revision = revision.transpose()?.map(|(number, it)| (number, &**it));
        Resolved::of(manifest, revision, earlier, Some(supply)).map_err(|mut error| {
            let is_old = |(number, it): &(u32, &Template)| {
                self.revision(&it.name, None).is_ok_and(|(newest, _)| newest != *number)
            };
            if let Some((problem, (number, _))) =
                error.problems.last_mut().zip(revision.filter(is_old).filter(|_| move_to.is_none()))
            {
                problem.message +=
                    &format!("; the stack gets the revision {number} until a newer one is rolled out");
            }
            error
        })
    }
}

impl Resolved {
    /// Does the same as [`resolve`], with a revision and its number.
    pub fn of(
        manifest: Stack,
        revision: Option<(u32, &Template)>,
        earlier: &Earlier,
        supply: Option<Supply>,
    ) -> Result<Self, Error> {
        let template = revision.zip(manifest.spec.as_ref()).map(|((revision, template), own)| TemplateUse {
            name: template.name.clone(),
            revision,
            digest: template.digest.clone(),
            parameters: own.parameters.clone(),
            protect: own.protect,
        });
        let (stack, graph) = resolve(manifest, revision.map(|(_, template)| template), earlier, supply)?;
        Ok(Self { stack, graph, template })
    }
}
