//! Several processes that run the same tests together, made to look like one.
//!
//! Orders go to every rank, and an answer is passed on when every rank has given it. The ranks wait
//! after each test, and are only told to finish while they wait, so none begins a test alone.

mod story;

use std::collections::VecDeque;
use std::mem::discriminant;
use std::time::Duration;

use chipherd_model::{Detail, End, Findings, News, Order, Outcome, Report};
use serde::{Deserialize, Serialize};

/// How long the others get to answer after one rank has failed. They may be waiting for it.
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// After a skip or an expected failure, ending them turns it into an error, so they get longer.
const AFTER_A_SKIP: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
pub struct Gang {
    ranks: Vec<Rank>,
    /// At which the others reach the first rank.
    host: String,
    /// Whether the ranks have a go-ahead, and have not all answered it.
    is_under_way: bool,
    is_finishing: bool,
    /// The first rank that did not pass, and until when the others are waited for.
    first_out: Option<(usize, Duration)>,
    ending: Option<Ending>,
}

#[derive(Default, Serialize, Deserialize)]
struct Rank {
    place: String,
    found: Findings,
    answers: VecDeque<News>,
    end: Option<End>,
}

/// Why the ranks are being ended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Ending {
    /// The suite has brought this rank down, or has kept the others from answering as it did.
    Fault(usize),
    /// Something else has ended this rank, so what the others have met says nothing of the suite.
    Blameless(usize),
    /// They have given different answers, and may be out of step.
    Dismissed,
}

/// What the variant is to do.
pub enum Step {
    /// Take this as the news of one process.
    Hear(News),
    Order(Order),
    Abort,
}

impl Gang {
    pub fn new(places: impl Iterator<Item = String>, host: String) -> Self {
        let ranks = places.map(|place| Rank { place, ..Rank::default() }).collect();
        Self { ranks, host, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// The ranks that get this order now.
    pub fn recipients(&mut self, order: &Order) -> Vec<usize> {
        match order {
            Order::Abort => drop(self.ending.get_or_insert(Ending::Blameless(0))),
            _ if self.ending.is_some() => return Vec::new(),
            Order::List => return vec![0],
            Order::Run { .. } | Order::Proceed => self.is_under_way = true,
            Order::Finish => self.is_finishing = true,
            _ => {}
        }
        let must_wait = *order == Order::Finish && self.is_under_way;
        (0..self.size()).filter(|rank| !must_wait && self.ranks[*rank].end.is_none()).collect()
    }

    pub fn hear(&mut self, now: Duration, rank: usize, news: News) -> Vec<Step> {
        let own = &mut self.ranks[rank];
        match news {
            _ if own.end.is_some() => Vec::new(),
            News::Found(more) => {
                own.found.tests.extend(more.tests);
                own.found.problems.extend(more.problems);
                Vec::new()
            }
            News::Ended(end) => self.ended(rank, end),
            News::Prepared { .. }
            | News::Ready(_)
            | News::Collected(_)
            | News::Attempted { .. }
            | News::ShardDone => {
                own.answers.push_back(news);
                let patience = own.report().and_then(|report| match report.outcome {
                    Outcome::Passed | Outcome::XPassed => None,
                    Outcome::Failed | Outcome::Error => Some(AFTER_A_FAILURE),
                    Outcome::Skipped | Outcome::XFailed => Some(AFTER_A_SKIP),
                });
                if let Some(until) = patience.map(|it| now + it)
                    && self.first_out.is_none_or(|(_, earlier)| until < earlier)
                {
                    self.first_out = Some((rank, until));
                }
                let mut steps = Vec::new();
                while self.ending.is_none() && self.ranks.iter().all(|it| !it.answers.is_empty()) {
                    self.join_answers(&mut steps);
                }
                steps
            }
            news => vec![Step::Hear(news)],
        }
    }

    /// Its worker is gone. The others may have failed of that before it was known.
    pub fn lose(&mut self, rank: usize, why: &str) -> Vec<Step> {
        if self.ranks[rank].end.is_some() {
            return Vec::new();
        }
        if self.ending != Some(Ending::Dismissed) {
            self.ending = Some(Ending::Blameless(rank));
        }
        let fault = Some(Box::new(Detail::saying(why)));
        self.ended(rank, End { fault, is_blameless: true, ..End::default() })
    }

    /// Returns whether the ranks are now to be aborted.
    pub fn has_waited_in_vain(&mut self, now: Duration) -> bool {
        let due = self.first_out.filter(|(_, until)| now >= *until && self.ending.is_none());
        due.inspect(|(rank, _)| self.ending = Some(Ending::Fault(*rank))).is_some()
    }

    fn join_answers(&mut self, steps: &mut Vec<Step>) {
        let kinds = || self.ranks.iter().map(|it| it.answers.front().map(discriminant));
        if kinds().any(|kind| Some(kind) != kinds().next()) {
            self.ending = Some(Ending::Blameless(0));
            return steps.push(Step::Abort);
        }
        let first = self.first_out.take().map_or(0, |(rank, _)| rank);
        let answer = match self.ranks[0].answers.front().cloned() {
            Some(News::Prepared { port }) => {
                let meet = Step::Order(Order::Meet(format!("{}:{port}", self.host)));
                steps.extend((!self.is_finishing).then_some(meet));
                None
            }
            Some(News::Collected(_)) => {
                let (found, collection) = story::of_import(&mut self.ranks);
                steps.push(Step::Hear(News::Found(found)));
                Some(News::Collected(collection))
            }
            Some(News::Attempted { attempt, .. }) => {
                if !story::are_in_step(&self.ranks) {
                    self.ending = Some(Ending::Dismissed);
                    steps.push(Step::Abort);
                }
                Some(News::Attempted { attempt, report: story::of_test(&self.ranks, first) })
            }
            answer => answer,
        };
        self.ranks.iter_mut().for_each(|rank| drop(rank.answers.pop_front()));
        if std::mem::take(&mut self.is_under_way) && self.is_finishing {
            steps.push(Step::Order(Order::Finish));
        }
        steps.extend(answer.map(Step::Hear));
    }

    fn ended(&mut self, rank: usize, end: End) -> Vec<Step> {
        let is_orderly = self.is_finishing && end.fault.is_none() && !end.in_test;
        let is_fault = end.fault.is_some() && !end.is_blameless;
        self.ending = self.ending.or((!is_orderly).then_some(match is_fault {
            true => Ending::Fault(rank),
            false => Ending::Blameless(rank),
        }));
        self.ranks[rank].end = Some(end);
        match self.ranks.iter().all(|it| it.end.is_some()) {
            true => self.conclude(),
            false => self.ending.iter().map(|_| Step::Abort).collect(),
        }
    }

    fn conclude(&self) -> Vec<Step> {
        let ends = || self.ranks.iter().filter_map(|rank| rank.end.as_ref());
        let attempt = self.ranks.iter().find_map(|rank| match rank.answers.front()? {
            News::Attempted { attempt, .. } => Some(*attempt),
            _ => None,
        });
        let end = |first, is_blameless| End {
            fault: Some(Box::new(story::tell(&self.ranks, first))),
            is_blameless,
            in_test: attempt.is_some() || ends().any(|end| end.in_test),
            spoiled_file: ends()
                .filter(|end| !end.is_blameless)
                .find_map(|end| end.spoiled_file.clone()),
            ..End::default()
        };
        let news = match (self.ending, attempt) {
            (None | Some(Ending::Dismissed), _) => vec![News::Ended(End::default())],
            (Some(Ending::Blameless(first)), _) => vec![News::Ended(end(first, true))],
            (Some(Ending::Fault(first)), Some(attempt)) if !self.ranks[first].has_crashed() => {
                let report = story::of_test(&self.ranks, first);
                vec![News::Attempted { attempt, report }, News::Ended(End::default())]
            }
            (Some(Ending::Fault(first)), _) => vec![News::Ended(end(first, false))],
        };
        news.into_iter().map(Step::Hear).collect()
    }
}

impl Rank {
    /// On the test or the import that the others have yet to answer for.
    fn report(&self) -> Option<&Report> {
        match self.answers.front()? {
            News::Attempted { report, .. } => Some(report),
            News::Collected(_) => {
                let all = self.found.problems.iter().map(|problem| &problem.report);
                all.max_by_key(|report| report.outcome.is_bad())
            }
            _ => None,
        }
    }

    fn has_crashed(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.fault.is_some() && !end.is_blameless)
    }
}
