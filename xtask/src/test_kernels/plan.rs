//! Which tests run in which pass.

use super::Options;
use super::kernel::Kernel;
use super::pass::Pass;

const ALL: &[&str] = &["collection::", "safety::", "daemon::"];
const CORE: &[&str] = &["collection::hip::run_puts_the_counts_on_the_kernels_lines"];

pub fn passes(options: &Options, kernel: Kernel) -> Vec<Pass> {
    let arguments = match (options.core, options.filters.is_empty()) {
        (true, _) => CORE.iter().map(ToString::to_string).collect(),
        (false, true) => ALL.iter().map(ToString::to_string).collect(),
        (false, false) => options.filters.clone(),
    };
    let mut passes = Vec::new();
    for &user in &options.users {
        for &scope in &options.scopes {
            let arguments = arguments.clone();
            passes.push(Pass {
                kernel,
                user,
                scope,
                arguments,
            });
        }
    }
    passes
}
