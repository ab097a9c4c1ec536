//! The search of `chipherd bisect`, for the fewest earlier steps after which a test fails.
//!
//! It only ever narrows to a set that it has seen fail. It first tries the parts of the range that is
//! left, which gets cheaper with each round. If no part is enough, several steps act together, and it
//! finds the last of them by trying beginnings of the range.

use std::ops::Range;

/// The indexes of the steps that run before the test, in their order.
pub type Trial = Vec<usize>;

#[derive(Debug, PartialEq)]
pub enum Finding {
    FailsAlone,
    /// It passed after all the steps.
    NotAgain,
    After(Trial),
    /// The same trial has both failed and passed.
    Unreliable,
}

/// `fails` runs one round's trials side by side, and says of each whether the test failed. A round has
/// up to `width` trials, and at least two.
pub async fn bisect<E>(
    steps: usize,
    width: usize,
    mut fails: impl AsyncFnMut(&[Trial]) -> Result<Vec<bool>, E>,
) -> Result<Finding, E> {
    match fails(&[(0..steps).collect(), Vec::new(), Vec::new()]).await?[..] {
        [_, true, true] => return Ok(Finding::FailsAlone),
        [false, false, false] => return Ok(Finding::NotAgain),
        [true, false, false] if steps > 0 => {}
        _ => return Ok(Finding::Unreliable),
    }
    // The test fails after `range` and `found`, and passes after `found` alone.
    let (mut range, mut found) = (0..steps, Trial::new());
    while !range.is_empty() {
        let with_found = |range: Range<usize>| Trial::from_iter(range.chain(found.iter().copied()));
        while range.len() > 1 {
            let parts = split(&range, width);
            let failed = fails(&Vec::from_iter(parts.iter().cloned().map(with_found))).await?;
            let Some(first) = failed.iter().position(|has_failed| *has_failed) else { break };
            range = parts[first].clone();
        }
        // The last step that is needed is somewhere in here.
        let mut around_last = range.clone();
        while around_last.len() > 1 {
            let parts = split(&around_last, width + 1);
            let beginnings = parts.iter().map(|part| with_found(range.start..part.end));
            let failed = fails(&Vec::from_iter(beginnings.take(parts.len() - 1))).await?;
            let first = failed.iter().position(|has_failed| *has_failed);
            around_last = parts[first.unwrap_or(parts.len() - 1)].clone();
        }
        found.insert(0, around_last.start);
        range.end = around_last.start;
        if !range.is_empty() && fails(std::slice::from_ref(&found)).await? == [true] {
            break;
        }
    }
    // A flaky test would have led the search anywhere.
    match fails(&[found.clone(), found.clone(), Vec::new(), Vec::new()]).await?[..] {
        [true, true, false, false] => Ok(Finding::After(found)),
        _ => Ok(Finding::Unreliable),
    }
}

fn split(range: &Range<usize>, most: usize) -> Vec<Range<usize>> {
    let parts = most.clamp(2, range.len().max(2));
    let start = |part: usize| range.start + range.len() * part / parts;
    (0..parts).map(|part| start(part)..start(part + 1)).collect()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::task::{Context, Poll, Waker};

    use super::*;

    /// Also returns the number of rounds.
    fn search(steps: usize, mut fails: impl FnMut(&Trial) -> bool) -> (Finding, usize) {
        let mut rounds = 0;
        let round = async |trials: &[Trial]| {
            rounds += 1;
            Ok::<_, Infallible>(trials.iter().map(&mut fails).collect())
        };
        let polled =
            std::pin::pin!(bisect(steps, 4, round)).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Ok(finding)) = polled else { panic!("nothing here waits") };
        (finding, rounds)
    }

    fn needing(culprits: &[usize]) -> impl Fn(&Trial) -> bool {
        |trial| culprits.iter().all(|culprit| trial.contains(culprit))
    }

    #[test]
    fn one_polluter_among_2000_takes_eight_rounds_and_a_pair_fifteen() {
        for first in (0..2000).step_by(37).chain([1999]) {
            let (finding, rounds) = search(2000, needing(&[first]));
            assert_eq!((finding, rounds <= 8), (Finding::After(vec![first]), true));
            for second in (first + 1..2000).step_by(211) {
                let (finding, rounds) = search(2000, needing(&[first, second]));
                assert_eq!((finding, rounds <= 15), (Finding::After(vec![first, second]), true));
            }
        }
    }

    #[test]
    fn every_set_of_a_few_steps_is_found() {
        for bits in 1..1 << 7 {
            let culprits = Trial::from_iter((0..7).filter(|step| bits >> step & 1 == 1));
            assert_eq!(search(7, needing(&culprits)).0, Finding::After(culprits.clone()));
        }
    }

    #[test]
    fn a_test_that_needs_no_polluter_gets_none() {
        assert_eq!(search(9, |_| true).0, Finding::FailsAlone);
        assert_eq!(search(9, |_| false).0, Finding::NotAgain);
        for period in 2..9 {
            let mut trials = 0..;
            let flaky = search(99, |_| trials.next().is_some_and(|trial| trial % period == 0));
            assert_eq!(flaky.0, Finding::Unreliable, "{period}");
        }
    }
}
