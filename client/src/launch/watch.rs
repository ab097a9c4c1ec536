//! Starts the workers and follows them, on a thread of its own.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use chipherd_model::text;
use tokio::sync::oneshot;

use super::janitor::Janitor;
use super::{Engine, Invitation, LaunchError, State, Survey};

/// A cluster's controller serves many users, so it is asked less often the longer nothing happens.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const LOG_LINES: usize = 12;

#[derive(Debug, PartialEq)]
pub enum News {
    Note(String),
    /// Why workers are still pending. It replaces the last such list.
    Pending(Vec<String>),
    /// No worker is left, and none will come.
    Hopeless(String),
}

/// The workers are removed when this is dropped, or the process dies.
pub struct Launch {
    news: mpsc::Receiver<News>,
    nudges: mpsc::Sender<()>,
    swept: oneshot::Receiver<Result<(), String>>,
}

impl Launch {
    pub fn begin(mut engine: Box<dyn Engine>, invitation: Invitation) -> Result<Self, LaunchError> {
        let janitor = Janitor::hire(&engine.removal())?;
        let ((tell, news), (nudges, nudged)) = (mpsc::channel(), mpsc::channel());
        let (done, swept) = oneshot::channel();
        std::thread::spawn(move || {
            let tell = |news| drop(tell.send(news));
            match engine.start(&invitation) {
                Ok(name) => {
                    let workers = text::count(engine.workers() as usize, "worker");
                    let address = &invitation.address;
                    tell(News::Note(format!(
                        "asked for {workers} as {name}, to join at {address}"
                    )));
                    follow(&mut *engine, &nudged, tell);
                }
                Err(error) => tell(News::Hopeless(error.to_string())),
            }
            // The run says when it has ended.
            nudged.iter().for_each(drop);
            let result = janitor.sweep();
            drop(engine);
            done.send(result)
        });
        Ok(Self { news, nudges, swept })
    }

    pub fn news(&self) -> Vec<News> {
        self.news.try_iter().collect()
    }

    /// Has the engine asked now, because a worker has come or gone.
    pub fn nudge(&self) {
        let _ = self.nudges.send(());
    }

    /// Returns when nothing is left on the cluster, or with the reason why something may be.
    pub async fn end(self) -> Result<(), String> {
        drop(self.nudges);
        self.swept.await.map_err(|error| error.to_string())?
    }
}

fn follow(engine: &mut dyn Engine, nudged: &mpsc::Receiver<()>, tell: impl Fn(News)) {
    let (mut story, mut quiet_since) = (Story::default(), Instant::now());
    loop {
        let pause = (quiet_since.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        match nudged.recv_timeout(pause) {
            Ok(()) => quiet_since = Instant::now(),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        nudged.try_iter().for_each(drop);
        let news = match engine.tend() {
            Ok(survey) => story.advance(survey, |worker| engine.log(worker)),
            // The workers may be fine.
            Err(error) => Vec::from_iter(story.once(error.to_string())),
        };
        let is_last = matches!(news.last(), Some(News::Hopeless(_)));
        news.into_iter().for_each(&tell);
        if is_last {
            return;
        }
    }
}

/// What the user has been told, so that each thing is said once.
#[derive(Default)]
struct Story {
    said: BTreeSet<String>,
    /// The reasons of the last survey.
    pending: Vec<String>,
    last_ending: Option<String>,
}

impl Story {
    fn advance(&mut self, survey: Survey, log: impl Fn(&str) -> Option<String>) -> Vec<News> {
        let (mut news, mut pending) = (Vec::new(), Vec::new());
        for (worker, state) in &survey.workers {
            match state {
                State::Pending(why) => {
                    let text = format!("{worker} is pending: {why}");
                    // A reason that is gone by the next look is no news, nor is another worker's.
                    if self.pending.contains(&text) && self.said.insert(why.clone()) {
                        news.push(News::Note(text.clone()));
                    }
                    pending.push(text);
                }
                State::Lost(why) | State::Failed(why) if self.said.insert(worker.clone()) => {
                    let is_failure = matches!(state, State::Failed(_));
                    let log = is_failure.then(|| log(worker)).flatten().unwrap_or_default();
                    let text = format!("{worker} has ended: {why}{}", tail(&log));
                    self.last_ending = Some(text.clone());
                    news.push(News::Note(text));
                }
                _ => {}
            }
        }
        if pending != self.pending {
            self.pending.clone_from(&pending);
            news.push(News::Pending(pending));
        }
        if let Some(ending) = self.last_ending.as_ref().filter(|_| survey.is_over) {
            news.push(News::Hopeless(format!("no worker is left, and none will come. {ending}")));
        }
        news
    }

    fn once(&mut self, text: String) -> Option<News> {
        self.said.insert(text.clone()).then_some(News::Note(text))
    }
}

fn tail(log: &str) -> String {
    let lines = log.lines().skip(log.lines().count().saturating_sub(LOG_LINES));
    lines.map(|line| format!("\n    {}", text::clip(line, 600))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notes(story: &mut Story, states: &[State], is_over: bool) -> Vec<News> {
        let workers = states.iter().enumerate().map(|(n, it)| (format!("job {n}"), it.clone()));
        let survey = Survey { workers: workers.collect(), is_over };
        let mut news = story.advance(survey, |_| Some("no GPU".into()));
        news.retain(|it| !matches!(it, News::Pending(_)));
        news
    }

    #[test]
    fn a_reason_to_wait_is_told_once_and_only_if_it_lasts() {
        let (mut story, both) = (Story::default(), |why: &str| vec![State::Pending(why.into()); 2]);
        assert_eq!(notes(&mut story, &both("None"), false), []);
        assert_eq!(notes(&mut story, &both("Priority"), false), []);
        let told = News::Note("job 0 is pending: Priority".into());
        assert_eq!(notes(&mut story, &both("Priority"), false), [told]);
        assert_eq!(notes(&mut story, &both("Priority"), false), []);
    }

    #[test]
    fn a_failure_ends_the_run_only_with_the_last_worker() {
        let (mut story, failed) = (Story::default(), State::Failed("FAILED".into()));
        let text = "job 0 has ended: FAILED\n    no GPU";
        let first = notes(&mut story, &[failed.clone(), State::Running], false);
        assert_eq!(first, [News::Note(text.into())]);
        let last = notes(&mut story, &[failed, State::Released], true);
        assert_eq!(
            last,
            [News::Hopeless(format!("no worker is left, and none will come. {text}"))]
        );
        assert_eq!(notes(&mut Story::default(), &[State::Released], true), []);
    }
}
