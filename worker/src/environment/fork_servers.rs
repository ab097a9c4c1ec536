//! Decides how each test process of one variant is started on this worker: as a fresh interpreter,
//! or forked from a server, and from which.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::child::ForkServer;
use crate::plugin::fork_messages::{Conflict, ServerLaunch};
use crate::variables::{VariableChanges, Variables};

/// Bounds the memory of servers that suit only one lease each, and the retries after their deaths.
pub const MAX_STARTS: u32 = 12;

#[derive(Default)]
pub struct ForkServers {
    state: Mutex<State>,
    /// Held while a server starts, so that other processes can wait for it.
    pub starting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    mode: Mode,
    servers: Vec<Arc<ForkServer>>,
    has_had_process: bool,
    starts: u32,
}

/// What new servers import. It only ever moves down this list.
#[derive(Clone, Debug, Default, PartialEq)]
enum Mode {
    /// The modules of `--preload`, if there are any.
    #[default]
    AsAsked,
    /// The same, with the variables that the suite has been seen to set first.
    Adapted(VariableChanges),
    OnlyPytest,
    NoServer,
}

pub enum Choice {
    Fresh,
    TooManyServers,
    Fork(Arc<ForkServer>),
    StartServer { preload: Vec<String>, suite_variables: VariableChanges },
}

impl ForkServers {
    /// True for the first caller only.
    pub fn claim_first_process(&self) -> bool {
        !std::mem::replace(&mut self.lock().has_had_process, true)
    }

    pub fn has_any(&self) -> bool {
        !self.lock().servers.is_empty()
    }

    /// `variables` are the lease's, and `preload` is the run's.
    pub fn choose(&self, variables: &Variables, preload: &[String]) -> Choice {
        let state = self.lock();
        if let Some(server) = state.servers.iter().find(|server| server.can_serve(variables)) {
            return Choice::Fork(server.clone());
        }
        let (preload, suite_variables) = match &state.mode {
            Mode::NoServer => return Choice::Fresh,
            _ if state.starts >= MAX_STARTS => return Choice::TooManyServers,
            Mode::AsAsked => (preload.to_vec(), VariableChanges::new()),
            Mode::Adapted(variables) => (preload.to_vec(), variables.clone()),
            Mode::OnlyPytest => Default::default(),
        };
        Choice::StartServer { preload, suite_variables }
    }

    /// A server that a conflict has made out of date while it started is not added.
    pub fn add(&self, server: &Arc<ForkServer>) {
        let mut state = self.lock();
        state.starts += 1;
        if state.mode.is_that_of(&server.launch) {
            state.servers.push(server.clone());
        }
    }

    pub fn on_failure(&self, had_preload: bool) {
        self.lock().mode = if had_preload { Mode::OnlyPytest } else { Mode::NoServer };
    }

    /// Changes how later processes start, and returns the note for the user.
    pub fn on_conflict(&self, launch: &ServerLaunch, conflict: Conflict) -> String {
        let can_adapt = launch.suite_variables.is_empty() && !conflict.variables.is_empty();
        let mut state = self.lock();
        if state.mode.is_that_of(launch) {
            state.servers.clear();
            state.mode =
                if can_adapt { Mode::Adapted(conflict.variables) } else { Mode::OnlyPytest };
        }
        match can_adapt && matches!(state.mode, Mode::Adapted(_)) {
            true => format!("--preload imports again: {}. --env would avoid that.", conflict.why),
            false => format!("--preload is no longer used: {}", conflict.why),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Mode {
    fn is_that_of(&self, launch: &ServerLaunch) -> bool {
        match self {
            Self::AsAsked => true,
            Self::Adapted(variables) => *variables == launch.suite_variables,
            Self::OnlyPytest => launch.preload.is_empty(),
            Self::NoServer => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The server that would be started next.
    fn next_launch(servers: &ForkServers) -> Option<ServerLaunch> {
        let Choice::StartServer { preload, suite_variables } =
            servers.choose(&Variables::default(), &["jax".into()])
        else {
            return None;
        };
        let (folder, python, root) = Default::default();
        Some(ServerLaunch {
            folder,
            python,
            root,
            preload,
            suite_variables,
            sets_device_count: false,
            records_inputs: false,
        })
    }

    fn conflict(value: &str) -> Conflict {
        Conflict { why: String::new(), variables: [("X64".into(), Some(value.into()))].into() }
    }

    #[test]
    fn the_preload_adapts_once_and_is_then_given_up() {
        let servers = ForkServers::default();
        let first = next_launch(&servers).unwrap();
        servers.on_conflict(&first, conflict("1"));
        // Another fork of the first server has nothing new to say.
        servers.on_conflict(&first, conflict("2"));
        let adapted = next_launch(&servers).unwrap();
        assert_eq!(
            (adapted.preload.len(), &adapted.suite_variables),
            (1, &conflict("1").variables)
        );

        servers.on_conflict(&adapted, conflict("2"));
        assert!(next_launch(&servers).unwrap().preload.is_empty());
        servers.on_failure(false);
        assert!(next_launch(&servers).is_none());
    }
}
