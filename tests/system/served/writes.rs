//! Each recorded write with its polls and the reads after it, as the state machine would meet them.

use std::{collections::BTreeMap, time::Duration};

use lazuli_api::{
    ArmId, Time,
    v1::{Goal, ItemStatus, OperationRecord, Phase, ReconcileEvent, Version},
};
use lazuli_async_op::{Action, DesiredItem, Inspection, Machine, Outcome, perform};
use serde_json::{Value, json};

use super::{
    declared::{self, Handlers},
    playback::Playback,
    reads::credentials,
    recording::{Exchange, path_of, recordings, say, without_host},
};

/// The error codes that Azure gives while somebody else's operation or resource is in the way. They are not
/// failures of the item.
const IN_THE_WAY: [&str; 10] = [
    "AnotherOperationInProgress",
    "CannotDeleteResource",
    "InUseSubnetCannotBeDeleted",
    "NicInUse",
    "PreconditionFailed",
    "ReferencedResourceNotProvisioned",
    "RetryableError",
    "PrincipalNotFound",
    "RoleAssignmentExists",
    "ServerIsBusy",
];

/// How the recording says that a write ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Refused,
    Failed,
    /// The recorded client stopped polling.
    Unfinished,
    /// The write succeeded, but the recording has no read that shows the settled result.
    Unread,
    /// The write succeeded, but Azure shows another value than a raw body has asked for.
    Overruled,
    Ready,
    Gone,
}

struct Episode {
    at: String,
    item: DesiredItem,
    write: Exchange,
    /// The resource as last recorded before the write.
    before: Option<Value>,
    polls: Vec<Exchange>,
    reads: Vec<Exchange>,
}

fn absent() -> Exchange {
    Exchange::answering(404, json!({"error": {"code": "ResourceNotFound"}}))
}

/// Whether a poll shows success or failure. It is `None` while the operation runs.
fn poll_succeeded(poll: &Exchange, is_location: bool) -> Option<bool> {
    match poll.response_body["status"].as_str() {
        Some("Failed" | "Canceled") => Some(false),
        Some("Succeeded") => Some(true),
        None if is_location && matches!(poll.status, 200 | 204) => Some(true),
        None if is_location && matches!(poll.status, 400 | 409 | 412) => Some(false),
        _ => None,
    }
}

/// Whether Azure shows something else than was asked for, and not just another spelling or nothing at all.
fn contradicts(shown: &Value, asked: &Value) -> bool {
    let plain = |value: &Value| value.to_string().to_lowercase().replace([' ', '"'], "");
    match (shown, asked) {
        (Value::Null, _) | (_, Value::Null) => false,
        (_, Value::Object(members)) => members.iter().any(|(key, asked)| contradicts(&shown[key], asked)),
        (Value::Array(shown), Value::Array(asked)) => {
            asked.iter().any(|asked| shown.iter().all(|shown| contradicts(shown, asked)))
        }
        (Value::Number(shown), Value::Number(asked)) => shown.as_f64() != asked.as_f64(),
        _ => shown != "" && plain(shown) != plain(asked),
    }
}

impl Episode {
    fn at(name: &str, exchanges: &[Exchange], index: usize) -> Option<Self> {
        let write = Some(&exchanges[index]).filter(|write| write.is_write() && write.method != "PATCH")?;
        let id = write.resource()?;
        let same = |exchange: &&Exchange| exchange.resource().as_ref() == Some(&id);
        let before = exchanges[..index].iter().rev().filter(same).find(|exchange| exchange.status < 300);

        // Recordings reuse operation ids, so an operation's polls end with the first one that is final.
        let (mut polls, mut end) = (Vec::new(), index + 1);
        if let Some(path) = write.poll_url().map(path_of) {
            for (place, poll) in
                exchanges.iter().enumerate().skip(end).filter(|(_, poll)| path_of(&poll.url) == path)
            {
                polls.push(poll.clone());
                end = place + 1;
                if poll_succeeded(poll, is_location(write)).is_some() {
                    break;
                }
            }
        }
        let undisturbed =
            exchanges[end..].iter().take_while(|exchange| !(exchange.is_write() && same(exchange)));
        let reads = undisturbed.filter(same).filter(|read| read.method == "GET" && read.status == 200);
        // Lazuli would write such a resource again, which the recorded client did not.
        let has_failed = |read: &&Exchange| {
            matches!(
                read.response_body["properties"]["provisioningState"].as_str(),
                Some("Failed" | "Canceled")
            )
        };
        let reads = reads.take_while(|read| !has_failed(read));
        Some(Self {
            at: format!("{name}:{}", index + 1),
            item: declared::item(&id, &write.request_body),
            before: before.filter(|before| before.shows_success()).map(|before| before.response_body.clone()),
            reads: reads.filter(|_| write.method == "PUT").cloned().collect(),
            write: write.clone(),
            polls,
        })
    }

    fn is_delete(&self) -> bool {
        self.write.method == "DELETE"
    }

    /// The reads that follow a success. A reply that is the finished resource serves as one.
    fn results(&self) -> Vec<Exchange> {
        let reply = Exchange::answering(200, self.write.response_body.clone());
        match self.is_delete() {
            true => vec![absent()],
            // Lazuli reads a resource after each write of raw values, so the recorded read is served if there is one.
            false if self.item.kind.takes_any_type() && !self.reads.is_empty() => self.reads.clone(),
            false => {
                [reply].into_iter().filter(|reply| reply.shows_success()).chain(self.reads.clone()).collect()
            }
        }
    }

    fn is_overruled(&self) -> bool {
        let result = self.results().into_iter().find(Exchange::shows_success);
        self.item.kind.takes_any_type()
            && result.is_some_and(|it| {
                contradicts(&it.response_body["properties"], &self.write.request_body["properties"])
            })
    }

    fn ending(&self) -> Ending {
        let polled = self.polls.last().and_then(|poll| poll_succeeded(poll, is_location(&self.write)));
        let is_running =
            |read: &&Exchange| read.response_body["properties"]["powerState"]["code"] != "Stopped";
        match (self.write.status, polled) {
            (404, _) if self.is_delete() => Ending::Gone,
            (400.., _) => Ending::Refused,
            (_, Some(false)) => Ending::Failed,
            (_, None) if self.write.poll_url().is_some() => Ending::Unfinished,
            _ if self.is_delete() => Ending::Gone,
            _ if self.is_overruled() => Ending::Overruled,
            _ if self.results().iter().filter(is_running).any(Exchange::shows_success) => Ending::Ready,
            _ => Ending::Unread,
        }
    }

    /// Runs a state machine until the recording has no answer for it. Returns `None` if it saw no need to
    /// write.
    async fn play(&self, playback: &Playback, before: Option<Value>) -> Option<Machine> {
        let (at, id, keeper) = (&self.at, self.item.id.as_str(), Handlers::of(&self.item));
        let serve = |method: &str, url: &str, mut answer: Exchange| {
            declared::mark(&self.item, &mut answer.response_body);
            playback.queue(method, url, answer);
        };
        let arm = playback.arm.for_kind(self.item.kind).at_version(&self.item.rules.api_version);
        let mut machine = self.machine(before.is_some());
        let first = before.map_or_else(absent, |body| Exchange::answering(200, body));
        // A read that looks like the one before the write is doubted for a while, and Azure would repeat it.
        let last =
            self.results().pop().filter(|last| self.item.kind.takes_any_type() && last.shows_success());
        let mut reads = [first].into_iter().chain(self.results()).chain(last.into_iter().cycle().take(100));
        let (mut polls, mut last_answer, mut has_written) = (self.polls.iter(), &self.write, false);
        let mut poll_url = self.write.poll_url();
        let (mut now, mut action) = (Time(0), machine.wake());
        loop {
            match &action {
                Action::Rest => {
                    let is_over = machine.status().is_ready() || machine.status().last_error.is_some();
                    let Some(due) = machine.due().filter(|_| has_written && !is_over) else { break };
                    let asked =
                        if machine.is_operating() { last_answer.retry_after() } else { Duration::ZERO };
                    assert!(due.since(now) >= asked, "{at}: a poll before Retry-After");
                    (now, action) = (due, machine.wake());
                    continue;
                }
                Action::Observe { shown } => {
                    let Some(read) = reads.next() else { break };
                    if shown.is_none() {
                        serve("GET", id, read);
                    }
                    if let Some(parent) = self.item.locking_parent() {
                        serve(
                            "GET",
                            parent.as_str(),
                            Exchange::answering(200, json!({"id": parent.as_str()})),
                        );
                    }
                }
                Action::Write(_) if has_written && self.ending() == Ending::Overruled => break,
                Action::Write(_) => {
                    assert!(
                        !std::mem::replace(&mut has_written, true),
                        "{at}: a second write: {:?}",
                        machine.record()
                    );
                    serve(&self.write.method, id, self.write.clone());
                }
                Action::Poll(_) => {
                    let Some(poll) = polls.next() else { break };
                    serve("GET", poll_url.unwrap(), poll.clone());
                    last_answer = poll;
                }
                Action::Describe(_) => {
                    serve("POST", &format!("{id}/listClusterUserCredential"), credentials())
                }
                Action::Inspect(resource) => {
                    action = machine
                        .step(Outcome::Inspected(Ok(Inspection::Holds(Vec::new())), resource.clone()), now);
                    continue;
                }
            }
            let is_poll = matches!(action, Action::Poll(_));
            let outcome = perform(&arm, &keeper, &machine, action).await.unwrap();
            let requests = playback.take_requests();
            if is_poll {
                assert_eq!(
                    requests,
                    [without_host(poll_url.unwrap())],
                    "{at}: a signed URL must go back whole"
                );
                poll_url = last_answer.poll_url().filter(|_| is_location(&self.write)).or(poll_url);
            }
            action = machine.step(outcome, now);
        }
        assert!(has_written || machine.status().last_error.is_none(), "{at}: {:?}", machine.status());
        has_written.then_some(machine)
    }

    fn machine(&self, exists: bool) -> Machine {
        let mut inputs = self.item.inputs.clone();
        inputs.set_goal(if self.is_delete() { Goal::Delete } else { Goal::Apply });
        let version = Some(Version { generation: 1, serial: 1 });
        // Only a record can say that a resource without tags is ours.
        let is_unmarked = self.item.kind.may_lack_tags();
        let status = ItemStatus {
            owned: exists && (is_unmarked || self.item.kind.is_marked_on_parent()),
            ..ItemStatus::default()
        };
        // The recorded clients changed tags with a PUT, so the recordings have no answer of the tags API.
        let record = OperationRecord {
            status: Some(status),
            is_unmarked,
            lacks_tags_api: true,
            ..OperationRecord::default()
        };
        let event = ReconcileEvent { version, inputs: Some(inputs), ..ReconcileEvent::default() };
        Machine::resume(self.item.kind, event, record, super::PERIODS, Time(0)).unwrap()
    }

    async fn check(&self, playback: &Playback) -> Ending {
        let stand_in = self.is_delete().then(|| json!({"id": self.item.id.as_str()}));
        let before = self.before.clone().filter(|_| !self.is_delete()).or(stand_in);
        // If the recorded write changed nothing that a manifest can express, its answers are played to a
        // create.
        let machine = match self.play(playback, before).await {
            Some(machine) => machine,
            None => self.play(playback, None).await.expect(&self.at),
        };

        let (status, ending) = (machine.status(), self.ending());
        let at = format!("{} should end as {ending:?}: {status:?}", self.at);
        assert_eq!(status.is_ready(), ending == Ending::Ready, "{at}");
        assert_eq!(status.phase() == Phase::Gone, ending == Ending::Gone, "{at}");
        if matches!(ending, Ending::Refused | Ending::Failed) {
            let answer = if ending == Ending::Refused { &self.write } else { self.polls.last().unwrap() };
            let code = &status.last_error.as_ref().expect(&at).code;
            let is_registering = answer.error_code() == Some("MissingSubscriptionRegistration");
            let expected = if is_registering { Some("ProviderRegistering") } else { answer.error_code() };
            assert!(expected.is_none_or(|expected| expected == code), "{at}");
            if is_registering || IN_THE_WAY.contains(&code.as_str()) {
                assert_eq!((status.reason.as_str(), status.stalled), ("Busy", false), "{at}");
            }
        } else {
            assert_eq!(
                (machine.is_operating(), &status.last_error),
                (matches!(ending, Ending::Unfinished | Ending::Overruled), &None),
                "{at}"
            );
        }
        ending
    }
}

fn is_location(write: &Exchange) -> bool {
    !write.response_headers.contains_key("azure-asyncoperation")
}

#[tokio::test]
async fn recorded_writes_end_as_the_recording_says() {
    let Some(recordings) = recordings("recorded writes") else { return };
    let (playback, mut endings) = (Playback::start().await, BTreeMap::<Ending, usize>::new());
    for (name, exchanges) in &recordings {
        for episode in (0..exchanges.len()).filter_map(|index| Episode::at(name, exchanges, index)) {
            *endings.entry(episode.check(&playback).await).or_default() += 1;
        }
    }
    assert!(
        endings.contains_key(&Ending::Ready),
        "no recorded write was followed to its result: {endings:?}"
    );
    say(&format!("recordings: writes served to the state machine: {endings:?}"));
}

/// A result that is not what was asked for must not pass. This test needs no recording.
#[tokio::test]
#[should_panic(expected = "a second write")]
async fn a_result_that_differs_from_the_request_is_caught() {
    let id = ArmId::group("s", "g").resource("Microsoft.Network/privateDnsZones", "a.b").child("A", "db");
    let body = |ttl: u32| json!({"id": id.as_str(), "properties": {"ttl": ttl}});
    let write = Exchange {
        method: "PUT".into(),
        url: id.to_string(),
        request_body: body(60),
        ..Exchange::answering(201, body(61))
    };
    Episode::at("planted", &[write], 0).unwrap().check(&Playback::start().await).await;
}
