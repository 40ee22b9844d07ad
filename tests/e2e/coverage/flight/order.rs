//! Where code is not in the order of its text, a line that did not run has no count, or is marked.

use profdrain_tests::*;

use super::{assert_exact, build, described, lcov, lines_of, marked};

/// Ends `order.cpp` at each place, and gives `check` the counts of the lines that it did not get to
/// and whether they are bounds.
fn end_at(places: &[&str], check: impl Fn(&[u64], bool) -> bool) {
    for (compiler, lines) in [
        (Compiler::Clang18, "-gline-tables-only"),
        (Compiler::Clang22, "-g"),
    ] {
        let build = build(compiler, "order.cpp").flags([lines, "-std=c++17"]);
        let program = build.executable();
        for place in places {
            let scratch = Scratch::new();
            let run = scratch.profdrain_run([&program]).arg(place).finish();
            assert!(!run.status.success(), "{run}");
            let all = lines_of(&lcov(&scratch), "host", "order.cpp");
            let counts: Vec<_> = (marked("order.cpp", "// not after ").iter())
                .filter(|(_, names)| names.split(' ').any(|it| it == *place))
                .map(|(line, _)| all[line])
                .collect();
            let has_bounds = described(&scratch, "order.cpp")["has_bounds"] == true;
            assert!(
                !counts.is_empty() && check(&counts, has_bounds),
                "{place} by {compiler:?}: {counts:?}, bounds: {has_bounds}"
            );
        }
    }
}

fn is_exact(counts: &[u64], has_bounds: bool) -> bool {
    !has_bounds && counts.iter().all(|&it| it == 0)
}

fn is_marked(counts: &[u64], has_bounds: bool) -> bool {
    has_bounds && counts.iter().all(|&it| it <= 1)
}

#[test]
fn the_body_of_a_constructor_has_not_run_in_its_initializer() {
    end_at(&["base", "member"], is_exact);
}

#[test]
fn initializers_that_may_run_in_another_order_give_bounds() {
    end_at(&["reordered", "guarded"], is_marked);
}

#[test]
fn the_variable_of_a_range_for_gives_bounds() {
    end_at(&["element", "copy", "binding"], is_marked);
}

#[test]
fn a_call_before_a_range_for_or_a_handler_is_exact() {
    end_at(&["before", "parameter"], is_exact);
}

#[test]
fn a_call_that_only_an_exception_leads_to_gives_bounds() {
    end_at(&["terminate", "temporary"], is_marked);
}

#[test]
fn atomic_counters_and_a_frame_pointer_do_not_hide_an_optimizer() {
    let run = |level| {
        let flags = ["-g", "-fno-omit-frame-pointer", "-fprofile-update=atomic"];
        let build = build(Compiler::Clang22, "folded.c").flags(flags);
        let scratch = Scratch::new();
        (scratch.profdrain_run([build.flags([level]).executable()])).finish();
        scratch
    };
    assert_exact(&run("-O0"), "folded.c", 1, "-O0");
    assert_eq!(described(&run("-O2"), "folded.c")["has_bounds"], true);
}
