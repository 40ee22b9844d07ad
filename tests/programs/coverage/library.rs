//! A crate with generics, macros, closures and a doctest for some of them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

macro_rules! at_least {
    ($value:expr, $least:expr) => {
        if $value < $least { $least } else { $value }
    };
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Number(i64),
    Plus,
    Other(char),
}

/// ```
/// assert_eq!(library::only_in_a_doctest(3), 6);
/// assert_eq!(library::only_in_a_doctest(4), 8);
/// ```
pub fn only_in_a_doctest(value: u32) -> u32 {
    value * 2
}

pub fn never_called<T: Debug>(value: T) -> String {
    format!("{value:?}")
}

pub fn tokens(text: &str) -> Result<Vec<Token>, std::num::ParseIntError> {
    let mut found = Vec::new();
    for word in text.split(' ') {
        let Some(first) = word.chars().next() else {
            continue;
        };
        found.push(match first {
            '+' => Token::Plus,
            _ if first.is_ascii_digit() || (first == '-' && word.len() > 1) => {
                Token::Number(at_least!(word.parse::<i64>()?, -5))
            }
            other => Token::Other(other),
        });
    }
    Ok(found)
}

/// ```
/// assert_eq!(library::most_common(['a', 'b', 'b']), Some('b'));
/// ```
pub fn most_common<T: Ord>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_insert_with(|| 0) += 1;
    }
    Some(counts.into_iter().max_by_key(|(_, count)| *count)?.0)
}

async fn sign(value: i32) -> i32 {
    if value < 0 { -1 } else { 1 }
}

pub fn wait_for_sign(value: i32) -> i32 {
    let mut future = pin!(async { sign(value).await });
    loop {
        if let Poll::Ready(sign) = (future.as_mut()).poll(&mut Context::from_waker(Waker::noop())) {
            break sign;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_else() {
        assert_eq!(tokens("1  + -9 -").unwrap().len(), 4);
        assert!(tokens("1x").is_err());
        assert_eq!(most_common([1, 1, 2]), Some(1));
        assert_eq!(most_common::<&str>([]), None);
        assert_eq!(wait_for_sign(2), 1);
    }
}
