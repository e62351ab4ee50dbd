//! Shows each rule of the engine by example. A test tells a short story: it gives a pipeline and some
//! events to a `Story`, and says what the engine must do. The commands that a check may have are listed
//! in `fakes::checks`.

mod approval;
mod assembly;
mod attempts;
mod board;
mod budgets;
mod cancel;
mod commits_by_hand;
mod concurrency;
mod daily_limit;
mod delegation;
mod fails_before;
mod forecast;
mod gate_limits;
mod landing;
mod landing_queue;
mod landing_rules;
mod locks;
mod noop_run;
mod notices;
mod ordering;
mod predecessors;
mod proof;
mod rebase_run;
mod recovery;
mod refresh;
mod repair;
mod reuse;
mod reviews;
mod shared_verdicts;
mod staleness;
mod story;
mod transition;
mod usage_limits;
mod watch;

const ONE_NODE: &str = "
    nodes:
      a: {owns: a, contract: {checks: has a}}";

const ONE_NODE_WITH_APPROVAL: &str = "
    nodes:
      a: {owns: a, approval: true, contract: {checks: has a}}";

const A_THEN_B: &str = "
    nodes:
      a: {owns: a, contract: {checks: has a}}
      b: {owns: b, needs: a, contract: {checks: has b}}";

const A_BESIDE_B: &str = "
    nodes:
      a: {owns: a, contract: {checks: has a}}
      b: {owns: b, contract: {checks: has b}}";

/// Both nodes pass alone. Once they are assembled, the contract of `a` fails until `b` adds `fix`.
const B_BREAKS_A: &str = "
    nodes:
      a: {owns: a, contract: {checks: [has a, b implies fix]}}
      b: {owns: [b, fix], contract: {checks: has b}}";

/// The effects of a story in which the engine started and stopped nothing.
const NOTHING: [&str; 0] = [];
