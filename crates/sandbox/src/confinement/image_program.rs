//! Lends an image the agent's own program, in case it has none of that name.

use std::path::Path;

use gatework_core::environment::Environment;
use gatework_core::pipeline::Adapter;

use super::mounts::AgentMounts;
use super::{ConfinementRequest, tools};
use crate::layout::BIN;
use crate::network::Forwarder;
use crate::{VirtualMachine, host};

impl ConfinementRequest {
    /// `file` is what the program's name stands for on this machine.
    pub(super) fn lend_to_image(
        &self,
        name: &str,
        file: &Path,
        mounts: &mut AgentMounts,
        forwarder: &mut Forwarder,
        variables: &Environment,
    ) {
        let is_one_file =
            matches!(self.agent.adapter, Adapter::Claude | Adapter::Codex) && !name.contains('/');
        if let Some(machine) = &self.virtual_machine
            && is_one_file
            // Any other name is a wrapper of the user's, which the maker's build can't stand for.
            && ["claude", "codex"].contains(&name)
        {
            self.lend_linux_build(machine, name, file, mounts);
        } else if is_one_file && let Some(native) = tools::native_program(name, file) {
            mounts.add_file(&native, Path::new(BIN).join(name));
        } else if host::is_in_system_folder(file) {
            // The image has a system of its own.
        } else if self.virtual_machine.is_none() {
            mounts.lend_all(tools::needed_by_program(file, variables));
            forwarder.last_on_path.extend(file.parent().map(Into::into));
        } else if tools::is_script(file) {
            // Of this machine's programs, a virtual one can run only a script, with the image's interpreter.
            mounts.lend_all([file]);
            forwarder.last_on_path.extend(file.parent().map(Into::into));
        }
    }

    /// A failure is no error, since the image may have the program.
    fn lend_linux_build(
        &self,
        machine: &VirtualMachine,
        name: &str,
        file: &Path,
        mounts: &mut AgentMounts,
    ) {
        // The file is asked for its version outside, so it must be none that an agent wrote.
        if file.starts_with(&self.folder.0) {
            return;
        }
        let environment = &self.sandbox.environment;
        let build = match tools::native_program(name, file) {
            Some(native) => machine.readable_path(&native, environment),
            None => machine.agent_program(self.agent.adapter, file, environment, &*self.progress),
        };
        match build {
            Ok(build) => mounts.add_file(&build, Path::new(BIN).join(name)),
            Err(error) => (self.progress)(format!(
                "the image must have `{name}` itself, since there is none for Linux to lend it: {error:#}"
            )),
        }
    }
}
