//! Runs a probe on a thread of its own, so that a driver that hangs takes only that thread with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::devices::{Findings, Probe};

const PATIENCE: Duration = Duration::from_secs(3);

pub type Question = fn(&mut (dyn Probe + 'static)) -> Findings;

pub struct Inspector {
    questions: mpsc::Sender<(Question, oneshot::Sender<Findings>)>,
    is_stuck: Arc<AtomicBool>,
}

impl Inspector {
    pub fn spawn(mut probe: Box<dyn Probe>) -> Self {
        let (questions, asked) = mpsc::channel::<(Question, oneshot::Sender<Findings>)>();
        let is_stuck = Arc::new(AtomicBool::new(false));
        let flag = is_stuck.clone();
        std::thread::spawn(move || {
            for (question, reply) in asked {
                let _ = reply.send(question(&mut *probe));
                flag.store(false, Ordering::Relaxed);
            }
        });
        Self { questions, is_stuck }
    }

    /// No answer counts as nothing found. Until that answer comes, nobody waits for another.
    pub async fn ask(&self, question: Question) -> Findings {
        let (reply, answer) = oneshot::channel();
        if self.is_stuck.load(Ordering::Relaxed) || self.questions.send((question, reply)).is_err()
        {
            return Findings::new();
        }
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        if answer.is_err() && !self.is_stuck.swap(true, Ordering::Relaxed) {
            tracing::warn!("the device driver does not answer; going on without health checks");
        }
        answer.ok().and_then(Result::ok).unwrap_or_default()
    }
}
