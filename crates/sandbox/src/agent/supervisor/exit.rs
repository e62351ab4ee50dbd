//! Makes the record of how an agent's process ended, from all that the supervisor knows.

use gatework_core::clock::now;
use gatework_core::record::Millis;

use super::Supervisor;
use crate::agent::monitor::Monitor;
use crate::agent::{
    ProcessEnding, ProcessExit, Purpose, RemoteFailure, adapter, isolation, review,
};

const MAX_REASON_CHARS: usize = 1000;

impl Supervisor<'_> {
    /// `observed` is the ending as the supervisor saw it from outside.
    pub(super) fn exit_record(&self, observed: ProcessEnding, started: Millis) -> ProcessExit {
        let mut monitor = self.monitor.lock();
        let output = monitor.finish();
        let mut ending = self.true_ending(observed, &monitor, &output);
        if let ProcessEnding::Failed(reason)
        | ProcessEnding::Throttled(reason)
        | ProcessEnding::Refused(reason) = &mut ending
        {
            let line = monitor.secrets.mask(reason).replace('\n', " ");
            *reason = format!("{line:.MAX_REASON_CHARS$}");
        }
        let mut charge = monitor.progress(&self.order).charge;
        if spoils_conversation(&ending) {
            charge.session = None;
        }
        let verdict = match self.order.purpose {
            Purpose::Review { .. } => Some(review::verdict(self.folder, &monitor.secrets)),
            Purpose::Setup | Purpose::Work { .. } => None,
        };
        ProcessExit {
            ending,
            output,
            charge,
            verdict,
            started,
            ended: now(),
        }
    }

    /// Corrects the observed ending by what the isolation and the program said about it.
    fn true_ending(
        &self,
        mut observed: ProcessEnding,
        monitor: &Monitor,
        output: &str,
    ) -> ProcessEnding {
        if matches!(observed, ProcessEnding::Code(1..))
            && let Some(reason) = isolation::start_failure(self.order.isolation, output)
        {
            observed = ProcessEnding::NotConfined(reason.into());
        }
        if self.order.is_remote
            && let Some(failure) = RemoteFailure::read(self.folder)
        {
            return if observed == ProcessEnding::Stopped {
                observed
            } else if failure.is_transient {
                ProcessEnding::Lost(failure.reason)
            } else {
                ProcessEnding::Refused(failure.reason)
            };
        }
        adapter::judge(self.order.adapter, observed, monitor, output)
    }
}

/// What a crash leaves of a conversation may crash the next start too.
fn spoils_conversation(ending: &ProcessEnding) -> bool {
    matches!(
        ending,
        ProcessEnding::Code(1..)
            | ProcessEnding::Signal(_)
            | ProcessEnding::Failed(_)
            | ProcessEnding::NoSession
            | ProcessEnding::Lost(_)
    )
}
