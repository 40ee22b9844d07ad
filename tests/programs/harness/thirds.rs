//! Calls `is_third` 10 times.

fn is_third(i: u32) -> bool {
    i.is_multiple_of(3)
}

fn main() {
    assert_eq!((0..10).filter(|&i| is_third(i)).count(), 4);
}
