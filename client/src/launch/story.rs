//! What the user is told of the workers.

use std::collections::BTreeSet;

use chipherd_model::text;

use super::{State, Survey};

const LOG_LINES: usize = 12;

#[derive(Debug, PartialEq)]
pub enum News {
    Note(String),
    /// Why workers are still pending. It replaces the last such list.
    Pending(Vec<String>),
    /// So many workers are running, or may still come.
    Expected(u32),
    /// No worker is left, and none will come.
    Hopeless(String),
}

/// Says each thing once.
#[derive(Default)]
pub struct Story {
    said: BTreeSet<String>,
    /// The reasons of the last survey.
    pending: Vec<String>,
    pub last_ending: String,
}

impl Story {
    pub fn advance(&mut self, survey: &Survey, log: impl Fn(&str) -> Option<String>) -> Vec<News> {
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
                    self.last_ending.clone_from(&text);
                    news.push(News::Note(text));
                }
                _ => {}
            }
        }
        if pending != self.pending {
            self.pending.clone_from(&pending);
            news.push(News::Pending(pending));
        }
        news
    }

    pub fn once(&mut self, text: String) -> Option<News> {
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

    fn notes(story: &mut Story, states: &[State]) -> Vec<News> {
        let workers = states.iter().enumerate().map(|(n, it)| (format!("job {n}"), it.clone()));
        let survey = Survey { workers: workers.collect(), is_over: false };
        let mut news = story.advance(&survey, |_| Some("no GPU".into()));
        news.retain(|it| !matches!(it, News::Pending(_)));
        news
    }

    #[test]
    fn a_reason_to_wait_is_told_once_and_only_if_it_lasts() {
        let (mut story, both) = (Story::default(), |why: &str| vec![State::Pending(why.into()); 2]);
        assert_eq!(notes(&mut story, &both("None")), []);
        assert_eq!(notes(&mut story, &both("Priority")), []);
        let told = News::Note("job 0 is pending: Priority".into());
        assert_eq!(notes(&mut story, &both("Priority")), [told]);
        assert_eq!(notes(&mut story, &both("Priority")), []);
    }

    #[test]
    fn a_failure_is_told_once_with_its_log() {
        let (mut story, states) = (Story::default(), [State::Failed("FAILED".into())]);
        let told = News::Note("job 0 has ended: FAILED\n    no GPU".into());
        assert_eq!(notes(&mut story, &states), [told]);
        assert_eq!(notes(&mut story, &states), []);
    }
}
