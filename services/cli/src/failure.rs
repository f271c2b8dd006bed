//! How a command fails: what it says, and its exit code.

use std::{fmt::Display, io, process::ExitCode};

use lazuli_api::{ErrorCode, v1};
use lazuli_bus::{BusError, ClientError};
use lazuli_runtime::{BadSetting, error_chain};

use crate::console;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub lines: Vec<String>,
    pub bad_input: bool,
    pub is_not_found: bool,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { lines: vec![format!("lazuli: {message}")], bad_input: false, is_not_found: false }
    }

    /// A failure whose lines each say what is wrong with the input.
    pub fn of_input(lines: Vec<String>) -> Self {
        Self { lines, bad_input: true, is_not_found: false }
    }

    pub fn bad_input(message: impl Display) -> Self {
        Self { bad_input: true, ..Self::new(message) }
    }

    pub fn with_details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.lines.extend(lines);
        self
    }

    /// The failure for a refused request, with `context` before its message. Lines and columns are left out,
    /// because they refer to the request and not to a file.
    pub fn refused(context: &str, refusal: &v1::Error) -> Self {
        let failure = if refusal.problems.is_empty() {
            Self::new(format!("{context}{refusal}"))
        } else {
            Self::new(format!("{context}{}:", refusal.code)).with_details(refusal.problems.iter().map(
                |problem| {
                    let field = problem.field.strip_prefix("stack.").unwrap_or(&problem.field);
                    format!("  {}", v1::Problem::new(field, &problem.message))
                },
            ))
        };
        let more = (!refusal.lists_every_problem()).then(|| "  and perhaps more".to_owned());
        let failure = failure.with_details(more);
        Self {
            bad_input: refusal.is(ErrorCode::Invalid) || refusal.is(ErrorCode::TooLarge),
            is_not_found: refusal.is(ErrorCode::NotFound),
            ..failure
        }
    }

    /// The failure for a refused change of the stack with this title.
    pub fn of_stack(title: &str, refusal: &v1::Error) -> Self {
        let advice = "Delete those stacks first, or use `lazuli delete --force`.";
        Self::refused(&format!("{title}: "), refusal)
            .with_details(refusal.is(ErrorCode::InUse).then(|| advice.into()))
    }

    /// The failure for a request about the stack or the definition with this title.
    pub fn about(title: &str, error: ClientError) -> Self {
        match error {
            ClientError::Refused(refusal) => Self::refused(&format!("{title}: "), &refusal),
            other => other.into(),
        }
    }

    /// The failure for a request that was built from flags. A refusal names manifest fields, so this replaces
    /// them with the flags' names.
    pub fn of_flags(mut error: ClientError) -> Self {
        if let ClientError::Refused(refusal) = &mut error {
            for problem in &mut refusal.problems {
                problem.field = match problem.field.as_str() {
                    "spec.subscriptionId" => "--subscription".into(),
                    "spec.resourceGroup" => "--resource-group".into(),
                    "spec.identity" => "--identity".into(),
                    _ => continue,
                };
            }
        }
        error.into()
    }

    /// Succeeds if there are no failures, and otherwise merges them into one.
    pub fn unless_any(failures: Vec<Self>) -> Outcome {
        if failures.is_empty() {
            return Ok(());
        }
        let bad_input = failures.iter().any(|failure| failure.bad_input);
        let is_not_found = failures.iter().any(|failure| failure.is_not_found);
        Err(Self {
            lines: failures.into_iter().flat_map(|failure| failure.lines).collect(),
            bad_input,
            is_not_found,
        })
    }

    pub fn report(&self) -> ExitCode {
        console::note(&self.lines);
        ExitCode::from(if self.bad_input { 2 } else { 1 })
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(refusal) => Self::refused("", &refusal),
            ClientError::Bus(error) => error.into(),
            _ => Self::new(error_chain(&error)),
        }
    }
}

impl From<BusError> for Failure {
    fn from(error: BusError) -> Self {
        let bad_input =
            matches!(error, BusError::BadUrl(_) | BusError::BadLogin(_) | BusError::TooLarge { .. });
        Self { bad_input, ..Self::new(error_chain(&error)) }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { bad_input: error.is::<BadSetting>(), ..Self::new(error_chain(error.as_ref())) }
    }
}

impl From<lazuli_local_nats::Error> for Failure {
    fn from(error: lazuli_local_nats::Error) -> Self {
        Self::new(error_chain(&error))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_refusals_of_the_input_itself_are_bad_input() {
        use ErrorCode::*;
        let is_bad_input = |code| Failure::refused("", &v1::Error::new(code, "no")).bad_input;
        assert!([Invalid, TooLarge].into_iter().all(is_bad_input));
        assert!(![NotFound, Conflict, Immutable, Protected, Forbidden].into_iter().any(is_bad_input));
    }

    #[test]
    fn a_refusal_lists_its_problems_without_positions_in_the_request() {
        let problem = v1::Problem {
            line: Some(1),
            column: Some(90),
            ..v1::Problem::new("stack.spec.location", "fixed")
        };
        let failure =
            Failure::refused("stack shop: ", &v1::Error::listing(ErrorCode::Immutable, vec![problem]));
        assert_eq!(failure.lines, ["lazuli: stack shop: Immutable:", "  spec.location: fixed"]);
    }
}
