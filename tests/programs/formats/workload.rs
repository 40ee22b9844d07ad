//! Branches and indirect calls, for rustc's two kinds of instrumentation.

use std::hint::black_box;

#[unsafe(no_mangle)]
#[inline(never)]
fn twice(x: i32) -> i32 {
    2 * x
}

#[inline(never)]
fn negate(x: i32) -> i32 {
    -x
}

fn main() {
    let operations: [fn(i32) -> i32; 3] = black_box([twice, negate, twice]);
    let sum: i32 = (0..30).map(|i| operations[i as usize % 3](i)).sum();
    println!("sum {sum}");
}
