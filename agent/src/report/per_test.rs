//! Evaluating each test's profiles by themselves.

use std::collections::BTreeMap;

use super::build::Build;
use super::by_test::{ByTest, test_name};
use super::coverage::Evaluation;
use super::folders::Profile;
use super::notes::Notes;
use super::options::Sources;
use super::tools::Progress;
use crate::text::Text;

/// `builds` are those of one compilation target, each with all its profiles.
pub(super) fn per_test(
    builds: &[(Build, &[Profile])],
    sources: &Sources,
    progress: &Progress,
    notes: &mut Notes,
) -> anyhow::Result<ByTest> {
    let mut tests = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (index, (_, profiles)) in builds.iter().enumerate() {
        for profile in *profiles {
            let of_test = tests.entry(test_name(&profile.manifest.process));
            (of_test.or_default().entry(index).or_default()).push(profile.clone());
        }
    }
    let mut by_test = ByTest::default();
    for (name, own) in tests {
        progress.step(format!("working out what {} ran", Text::of(&name)));
        let mut evaluation = Evaluation::new(sources)?;
        for (index, profiles) in own {
            evaluation.add(&builds[index].0, &profiles, notes);
        }
        by_test.add(&name, &evaluation.finish().unwrap_or_default());
    }
    Ok(by_test)
}
