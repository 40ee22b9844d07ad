//! Exits from within a call.

fn leave(code: i32) {
    if code != 0 {
        std::process::exit(code);
    }
}

fn main() {
    for code in 0..2 {
        leave(code); // in flight
    }
}
