//! The tests that every engine must pass. Each one runs once on each engine.
//!
//! Starting a sandbox is the slow part, so a test that has one may look at several sides of the same
//! behaviour in it.

mod commands;
mod files;
mod isolation;
mod rig;

/// Makes the modules `on_docker`, `on_bubblewrap` and `on_kubernetes`, each with every test.
macro_rules! on_every_engine {
    ($($file:ident::$test:ident),* $(,)?) => {
        on_every_engine!(@engine on_docker, Docker, $($file::$test),*);
        on_every_engine!(@engine on_bubblewrap, Bubblewrap, $($file::$test),*);
        #[cfg(feature = "test-cluster")]
        on_every_engine!(@engine on_kubernetes, Kubernetes, $($file::$test),*);
    };
    (@engine $module:ident, $engine:ident, $($file:ident::$test:ident),*) => {
        mod $module {
            use gatework_core::pipeline::EngineChoice;

            use super::rig::EngineRig;

            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                if let Some(rig) = EngineRig::connect_or_skip(EngineChoice::$engine).await {
                    super::$file::$test(rig).await;
                }
            })*
        }
    };
}

on_every_engine![
    commands::each_way_for_a_command_to_end_is_told_apart,
    commands::too_many_processes_fail,
    commands::only_files_outlast_a_command,
    commands::long_output_loses_its_middle,
    commands::text_reaches_a_command_byte_for_byte,
    commands::a_command_has_what_tests_expect_of_a_machine,
    files::every_sandbox_starts_with_an_exact_copy_of_the_view,
    files::fetching_reads_only_regular_files_within_the_budget,
    files::a_new_view_can_be_put_over_a_saved_layer,
    files::a_git_folder_is_put_over_whatever_a_command_has_left,
    isolation::a_command_has_no_privileges_on_the_host,
    isolation::a_sandbox_has_no_network_by_default,
    isolation::a_sandbox_has_the_network_when_it_asks,
    isolation::a_mount_gives_only_read_access_to_what_is_not_secret,
    isolation::a_missing_mount_is_refused,
    isolation::a_variable_reaches_no_program_that_has_privileges,
];
