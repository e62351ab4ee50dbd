//! Points out code that seems to answer only a test's own input. Honest code can look just the same,
//! as in `"Not Found" if code == 404`, so this is a risk and not a miss.

use anyhow::Result;

use super::{Prover, Side};
use crate::results::TestResult;

/// The literals of at most this many tests are read.
const MAX_SEARCHED_TESTS: usize = 20;

impl Prover<'_, '_> {
    pub(super) fn report_special_cases(&mut self, green: &[&TestResult]) -> Result<()> {
        let mut risks = Vec::new();
        for path in &self.changed.code {
            let Some(file) = self.files.source(Side::Work, path)? else {
                continue;
            };
            let earlier = self.files.source(Side::Input, path)?;
            let cases = file.special_cases(earlier.as_deref());
            if cases.is_empty() {
                continue;
            }
            let visible = green.iter().filter(|test| !self.is_hidden(test));
            for test in visible.take(MAX_SEARCHED_TESTS) {
                let Some(located) = self.files.locate(Side::Work, test)? else {
                    continue;
                };
                let values = located.file.literals_in(located.definition().range.clone());
                let mut cases = cases.iter();
                if let Some(case) =
                    cases.find(|case| values.contains(&case.input) && values.contains(&case.result))
                {
                    risks.push(format!(
                        "{path}:{} answers `{:.40}` with `{:.40}`, the very values of {}, so it may fit only that test",
                        case.line, case.input, case.result, test.id()
                    ));
                    break;
                }
            }
        }
        self.proof.risks.extend(risks);
        Ok(())
    }
}
