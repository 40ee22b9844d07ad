//! The life of a hold, with a clock that the tests move and no process behind it.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nix::unistd::Pid;
use tokio::time::{Instant, advance};

use super::births::Births;
use super::group::Group;
use super::pauses::{Message, Parked, Pauses, Stillness};
use super::stops::Stops;
use crate::process::Thread;

const TIMEOUT: Duration = Duration::from_millis(500);
const MOMENT: Duration = Duration::from_millis(1);
const PID: Pid = Pid::from_raw(-10);
const FIRST: Thread = Thread(PID);
const SECOND: Thread = Thread(Pid::from_raw(-11));

fn if_ready<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

/// The threads that the tracer would resume now, each with its signal.
fn resumed(stops: &mut Stops) -> Vec<(Thread, i32)> {
    let next = || {
        stops
            .take_overdue()
            .or_else(|| if_ready(stops.take_released()))
    };
    (std::iter::from_fn(next).map(|stop| (stop.thread, stop.signal))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_thread_goes_on_once_with_its_signal_when_the_last_clone_of_its_hold_is_gone() {
    let mut stops = Stops::new(TIMEOUT);
    let hold = stops.hold(FIRST, libc::SIGUSR1);
    let clone = hold.clone();
    assert!(hold.release());
    assert_eq!(resumed(&mut stops), []);
    assert!(stops.holds(FIRST) && clone.is_waiting());
    drop(clone);
    assert_eq!(resumed(&mut stops), [(FIRST, libc::SIGUSR1)]);
    advance(TIMEOUT).await;
    assert_eq!((resumed(&mut stops), stops.next_deadline()), (vec![], None));
}

#[tokio::test(start_paused = true)]
async fn a_hold_whose_time_is_up_lets_go_and_tells_its_owner() {
    let mut stops = Stops::new(TIMEOUT);
    let early = stops.hold(FIRST, 0);
    advance(MOMENT).await;
    let late = stops.hold(SECOND, 0);
    advance(TIMEOUT - MOMENT).await;
    assert_eq!(resumed(&mut stops), [(FIRST, 0)]);
    assert_eq!(stops.next_deadline(), Some(Instant::now() + MOMENT));
    assert!(!early.release() && late.is_waiting());
}

#[tokio::test(start_paused = true)]
async fn a_process_at_its_end_waits_longer_than_the_living_but_not_for_ever() {
    let mut stops = Stops::new(TIMEOUT);
    let (end, _living) = (
        stops.hold_end(FIRST, Default::default()),
        stops.hold(SECOND, 0),
    );
    assert_eq!(stops.next_deadline(), Some(Instant::now() + TIMEOUT));
    advance(TIMEOUT).await;
    assert_eq!(resumed(&mut stops), [(SECOND, 0)]);
    advance(Duration::from_secs(30) - TIMEOUT).await;
    assert_eq!(resumed(&mut stops), [(FIRST, 0)]);
    assert!(!end.release());
}

#[tokio::test(start_paused = true)]
async fn a_parent_with_four_unread_children_waits_until_one_is_read() {
    let (mut stops, mut births) = (Stops::new(TIMEOUT), Births::default());
    let children = [-1, -2, -3, -4].map(Pid::from_raw).map(Thread);
    let waits = children.map(|child| {
        births.expect(child, PID);
        births.hold_back(PID, || stops.hold(FIRST, 0))
    });
    assert_eq!(waits, [false, false, false, true]);
    assert!(!births.hold_back(SECOND.0, || stops.hold(SECOND, 0)));
    assert_eq!(resumed(&mut stops), []);
    births.note_free(children[2]);
    assert_eq!(resumed(&mut stops), [(FIRST, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_late_release_does_not_end_the_next_hold_of_the_thread() {
    let mut stops = Stops::new(TIMEOUT);
    let overdue = stops.hold(FIRST, 0);
    advance(TIMEOUT).await;
    assert_eq!(resumed(&mut stops), [(FIRST, 0)]);
    let next = stops.hold(FIRST, 0);
    drop(overdue);
    assert_eq!(resumed(&mut stops), []);
    assert!(next.is_waiting());
}

#[tokio::test(start_paused = true)]
async fn a_panic_releases_a_hold() {
    let mut stops = Stops::new(TIMEOUT);
    let hold = stops.hold(FIRST, 0);
    let worker = std::thread::spawn(move || assert!(!hold.is_waiting(), "a bug"));
    assert!(worker.join().is_err());
    assert_eq!(resumed(&mut stops), [(FIRST, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_is_killed_in_a_hold_is_not_resumed_and_its_reading_is_void() {
    let mut stops = Stops::new(TIMEOUT);
    let hold = stops.hold(FIRST, 0);
    stops.forget(FIRST);
    assert!(!hold.release());
    advance(TIMEOUT).await;
    assert_eq!(resumed(&mut stops), []);
}

#[tokio::test(start_paused = true)]
async fn parked_threads_go_on_only_when_the_last_pause_is_over() {
    let mut pauses = Pauses::new(TIMEOUT);
    let released = pauses.hold_all(PID, [].into_iter(), Instant::now() + TIMEOUT);
    let overdue = pauses.hold_all(PID, [].into_iter(), Instant::now() + TIMEOUT);
    assert!(pauses.park(FIRST, PID, Parked::Running));
    assert!(released.release());
    let Some(Message::End(pid, lasts)) = if_ready(pauses.next_message()) else {
        panic!("the release was not told");
    };
    assert!(pauses.end_one(pid, &lasts).is_empty() && pauses.end_overdue().is_empty());
    advance(TIMEOUT).await;
    assert!(matches!(pauses.end_overdue()[..], [(PID, FIRST, _)]));
    assert!(!overdue.release() && !pauses.has(PID));
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlasts_its_time_only_while_code_is_written() {
    let mut pauses = Pauses::new(TIMEOUT);
    let (reply, answer) = std::sync::mpsc::sync_channel(1);
    pauses.begin(PID, [].into_iter(), [].into(), reply);
    pauses.answer(PID, &Group::default(), [FIRST].into_iter());
    assert!(answer.try_recv().is_err(), "a thread still runs");
    pauses.park(FIRST, PID, Parked::Running);
    pauses.answer(PID, &Group::default(), [FIRST].into_iter());
    let Stillness { pause, .. } = answer.try_recv().unwrap();

    advance(TIMEOUT).await;
    assert_eq!(pause.while_it_lasts(|| pauses.end_overdue().len()), Some(0));
    advance(MOMENT).await;
    assert_eq!(pauses.end_overdue().len(), 1);
    assert_eq!(pause.while_it_lasts(|| ()), None);
}
