//! Starts the workers and follows them, on a thread of its own.

use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use chipherd_model::text;
use tokio::sync::oneshot;

use super::janitor::Janitor;
use super::story::{News, Story};
use super::{Engine, Invitation, LaunchError, MAX_REPLACEMENTS, State};

/// A cluster's controller serves many users, so it is asked less often the longer nothing happens.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Longer than the coordinator waits for a worker that has disconnected. Until then it takes that
/// worker's tests for running, and would release any new worker as spare.
const TIME_TO_NOTICE: Duration = Duration::from_secs(7);

/// The workers are removed when this is dropped, or the process dies.
pub struct Launch {
    news: mpsc::Receiver<News>,
    nudges: mpsc::Sender<()>,
    swept: oneshot::Receiver<Result<(), String>>,
}

impl Launch {
    pub fn begin(engine: Box<dyn Engine>, invitation: Invitation) -> Self {
        let ((tell, news), (nudges, nudged)) = (mpsc::channel(), mpsc::channel());
        let (done, swept) = oneshot::channel();
        std::thread::spawn(move || done.send(Watch { engine, invitation, nudged, tell }.run()));
        Self { news, nudges, swept }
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

struct Watch {
    engine: Box<dyn Engine>,
    invitation: Invitation,
    /// Closed when the run has ended.
    nudged: mpsc::Receiver<()>,
    tell: mpsc::Sender<News>,
}

/// Why the workers are no longer followed.
enum Ending {
    RunEnded,
    /// None is left, but some had been fine: they were released, and then the rest were lost.
    Starved(String),
    Hopeless(String),
}

impl Watch {
    fn run(mut self) -> Result<(), String> {
        let mut rounds = 0..MAX_REPLACEMENTS;
        loop {
            let janitor = Janitor::hire(&self.engine.removal());
            let ending = match &janitor {
                Ok(_) => self.start().unwrap_or_else(|error| Ending::Hopeless(error.to_string())),
                Err(error) => Ending::Hopeless(error.to_string()),
            };
            let goes_on = match ending {
                Ending::RunEnded => false,
                Ending::Starved(_) if rounds.next().is_some() => true,
                Ending::Starved(why) | Ending::Hopeless(why) => {
                    self.tell(News::Hopeless(why));
                    false
                }
            };
            let swept = janitor.map_or(Ok(()), Janitor::sweep);
            if !goes_on || self.run_ends_within(Duration::ZERO) {
                return swept;
            }
        }
    }

    fn start(&mut self) -> Result<Ending, LaunchError> {
        self.tell(News::Expected(self.engine.workers()));
        let is_wanted = || self.nudged.try_recv() != Err(TryRecvError::Disconnected);
        let name = self.engine.start(&self.invitation, &is_wanted)?;
        let workers = text::count(self.engine.workers() as usize, "worker");
        let address = &self.invitation.address;
        self.tell(News::Note(format!("asked for {workers} as {name}, to join at {address}")));
        Ok(self.follow())
    }

    fn follow(&mut self) -> Ending {
        let (mut story, mut quiet_since) = (Story::default(), Instant::now());
        let mut expected = self.engine.workers();
        loop {
            let pause = (quiet_since.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            match self.nudged.recv_timeout(pause) {
                Ok(()) => quiet_since = Instant::now(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ending::RunEnded,
            }
            self.nudged.try_iter().for_each(drop);
            let survey = match self.engine.tend() {
                Ok(survey) => survey,
                // The workers may be fine.
                Err(error) => {
                    story.once(error.to_string()).into_iter().for_each(|it| self.tell(it));
                    continue;
                }
            };
            let news = story.advance(&survey, |worker| self.engine.log(worker));
            news.into_iter().for_each(|it| self.tell(it));
            if survey.is_over {
                let why = format!("no worker is left, and none will come. {}", story.last_ending);
                return match survey.workers.iter().any(|(_, state)| *state == State::Released) {
                    true if self.run_ends_within(TIME_TO_NOTICE) => Ending::RunEnded,
                    true => Ending::Starved(why),
                    false => Ending::Hopeless(why),
                };
            }
            // What follows the last one's end is decided above.
            let left = self.engine.workers().saturating_sub(survey.gone_for_good()).max(1);
            if std::mem::replace(&mut expected, left) != left {
                self.tell(News::Expected(left));
            }
        }
    }

    fn run_ends_within(&self, limit: Duration) -> bool {
        let deadline = Instant::now() + limit;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if let Err(why) = self.nudged.recv_timeout(left) {
                return why == RecvTimeoutError::Disconnected;
            }
        }
    }

    fn tell(&self, news: News) {
        let _ = self.tell.send(news);
    }
}
