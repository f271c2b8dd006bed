//! The two cases in which Azure has hidden what Lazuli needed to know. Each is counted.

use std::collections::{BTreeMap, BTreeSet};

use lazuli_api::{
    ArmId, ItemKey, Time,
    v1::{OperationRecord, poll_handle::Target},
};
use lazuli_arm_sim::model::{Body, Reply, Request, Response};
use lazuli_bus::{Outgoing, decode_stored, subject};
use serde_json::Value;

use crate::{azure::id_of, process::Program, world::State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// A group went with a foreign resource that its list, read for that DELETE, left out.
    Unlisted,
    /// A process was disturbed before it had stored a handle, and its successor wrote again on a read
    /// that still hid the operation.
    HiddenOperation,
}

#[derive(Default)]
pub struct Hidden {
    /// What is foreign and has been on no page yet of the list that is being read.
    unseen: BTreeSet<ItemKey>,
    /// What was missing from the last list of its group, which no DELETE has followed.
    unlisted: BTreeSet<ItemKey>,
    /// What a group held when its DELETE was sent.
    forfeit: BTreeSet<ItemKey>,
    /// The writes that Azure has accepted, and whose handles are not stored.
    unstored: BTreeMap<ItemKey, Unstored>,
    /// When and where a write has been sent on a read that hid an operation.
    blind_writes: Vec<(Time, String)>,
}

struct Unstored {
    sent_at: Time,
    /// Whether the last read showed another state than Azure had.
    is_hidden: bool,
}

fn state_of(resource: &Value) -> &Value {
    &resource["properties"]["provisioningState"]
}

impl State {
    /// Whether a DELETE of `id` takes along something foreign that Lazuli could have known of.
    pub fn deletes_foreign(&mut self, id: &ArmId) -> bool {
        let inside = BTreeSet::from_iter(self.ledger.foreign_in(id));
        let is_knowable = !inside.is_subset(&self.hidden.unlisted);
        self.hidden.unlisted.retain(|key| !inside.contains(key));
        self.hidden.forfeit.extend(inside);
        is_knowable
    }

    pub fn excuses_as_blind(&mut self, at: Time, path: &str) -> bool {
        let is_blind = self.hidden.blind_writes.iter().any(|it| it.0 == at && it.1 == path);
        self.outcome.excused.extend(is_blind.then_some(Excuse::HiddenOperation));
        is_blind
    }

    /// As Azure answers.
    pub fn note_answer(&mut self, program: Program, request: &Request, reply: &Reply) {
        self.write_off_forfeit();
        let Reply::Send(Response { status, body, .. }) = reply else { return };
        let body = if let Body::Json(body) = body { body } else { &Value::Null };
        let group = request.path.strip_suffix("/resources");
        let Ok(id) = group.unwrap_or(&request.path).parse::<ArmId>() else { return };
        match (request.method.as_str(), status) {
            ("GET", 200) if group.is_some() => self.note_page(&id, &request.query, body),
            ("GET", 200 | 404) => {
                if let Some(write) = self.hidden.unstored.get_mut(&id.key()) {
                    write.is_hidden =
                        state_of(&self.azure.resource(&id).unwrap_or_default()) != state_of(body);
                }
            }
            ("PUT" | "DELETE", _) => self.note_write(program, &id, &request.path, *status < 300),
            _ => {}
        }
    }

    /// As a message is stored.
    pub fn note_handle(&mut self, message: &Outgoing) {
        if !message.subject.starts_with("$KV.lazuli_operations.") {
            return;
        }
        let record: OperationRecord = decode_stored(&message.payload).unwrap();
        let target = record.operation.and_then(|operation| operation.handle?.target);
        if matches!(target, Some(Target::AsyncOperation(_) | Target::Location(_))) {
            self.hidden.unstored.remove(&subject::item_of(&message.subject).unwrap().1);
        }
    }

    fn note_write(&mut self, program: Program, id: &ArmId, path: &str, is_accepted: bool) {
        let now = lazuli_runtime::now();
        let is_forgotten = |write: &Unstored| {
            self.ledger.disturbances.iter().any(|(who, when)| *who == program && *when >= write.sent_at)
        };
        if self.hidden.unstored.get(&id.key()).is_some_and(|write| write.is_hidden && is_forgotten(write)) {
            self.hidden.blind_writes.push((now, path.to_owned()));
        }
        if is_accepted {
            self.hidden.unstored.insert(id.key(), Unstored { sent_at: now, is_hidden: false });
        }
    }

    fn note_page(&mut self, group: &ArmId, query: &str, page: &Value) {
        let (inside, Hidden { unseen, unlisted, .. }) = (self.ledger.foreign_in(group), &mut self.hidden);
        if !query.to_lowercase().contains("skiptoken") {
            unseen.extend(&inside);
        }
        page["value"].as_array().unwrap().iter().for_each(|it| _ = unseen.remove(&id_of(it).key()));
        unlisted.retain(|key| !inside.contains(key));
        if page["nextLink"].is_null() {
            unlisted.extend(inside.into_iter().filter(|key| unseen.remove(key)));
        }
    }

    fn write_off_forfeit(&mut self) {
        let (foreign, forfeit) = (&mut self.ledger.foreign, &mut self.hidden.forfeit);
        let count = foreign.len();
        foreign.retain(|id| !forfeit.contains(&id.key()) || self.azure.resource(id).is_some());
        forfeit.retain(|key| foreign.iter().any(|id| id.key() == *key));
        self.outcome.excused.extend((foreign.len() < count).then_some(Excuse::Unlisted));
    }
}
