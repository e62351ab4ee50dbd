//! Drives the engine through random graphs, outcomes, edits, decisions and crashes.
//!
//! Each node must write one number that follows from the files that it reads. Its agent gets that right
//! in the end unless the task is hopeless, so a pipeline and a base have one right verdict.
//!
//! `GATEWORK_SEEDS=N` runs more seeds. `GATEWORK_SEED=N` runs just one, and prints what happens in it.

mod agents;
mod commits;
mod coverage;
mod cross_checks;
mod daemon;
mod invariants;
mod jobs;
mod pipelines;
mod queue;
mod rebase;
mod requests;
mod user;

use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;

use super::fakes::FakeRepository;
use coverage::Coverage;
use daemon::SimulatedDaemon;
use pipelines::SimulatedPipeline;
use user::SimulatedUser;

const SEEDS: u64 = 1000;

#[test]
fn the_invariants_hold_in_every_random_history() {
    let seeds = match number_from_environment("GATEWORK_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from_environment("GATEWORK_SEEDS").unwrap_or(SEEDS),
    };
    let coverage = simulate_on_all_cores(seeds.clone());
    println!("{coverage:?}");
    if seeds.end - seeds.start >= SEEDS {
        coverage.assert_is_complete();
    }
}

fn number_from_environment(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap())
}

fn simulate_on_all_cores(seeds: Range<u64>) -> Coverage {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for core in 0..cores {
            let own_seeds = seeds.clone().skip(core).step_by(cores);
            threads.push(scope.spawn(|| simulate_each(own_seeds)));
        }
        let mut total = Coverage::default();
        for thread in threads {
            total.add(thread.join().unwrap());
        }
        total
    })
}

fn simulate_each(seeds: impl Iterator<Item = u64>) -> Coverage {
    let mut total = Coverage::default();
    for seed in seeds {
        let Ok(coverage) = catch_unwind(|| simulate(seed)) else {
            panic!("failed with GATEWORK_SEED={seed}");
        };
        total.add(coverage);
    }
    total
}

/// The users act at random while things go wrong. Then all is calm, and each goal is cross-checked.
fn simulate(seed: u64) -> Coverage {
    let mut daemon = SimulatedDaemon::new(seed, FakeRepository::default());
    let mut users = random_users(&mut daemon);
    daemon.is_unreliable = true;
    for _ in 0..daemon.rng.usize(2..16) {
        let user = daemon.rng.usize(..users.len());
        if daemon.one_in(7) {
            queue::land_all(&mut users, &mut daemon);
        } else {
            users[user].act(&mut daemon);
        }
        if daemon.one_in(3) {
            daemon.finish_all_jobs();
        } else {
            for _ in 0..daemon.rng.usize(..25) {
                daemon.advance_one_job();
            }
        }
    }
    daemon.is_unreliable = false;
    for user in &mut users {
        user.pipeline.budget = None;
        daemon.finish_all_jobs();
        user.check_forecast(&mut daemon);
        user.check_against_run_from_scratch(&mut daemon);
        user.check_staleness_against_run(&mut daemon);
    }
    daemon.coverage
}

/// A further user sometimes has the same pipeline as the first, so that their goals can share verdicts.
fn random_users(daemon: &mut SimulatedDaemon) -> Vec<SimulatedUser> {
    let first = SimulatedPipeline::random(&mut daemon.rng);
    let mut users = vec![SimulatedUser::new("first", first.clone(), daemon)];
    for name in ["second", "third"] {
        if daemon.one_in(2) {
            break;
        }
        let pipeline = if daemon.one_in(2) {
            first.clone()
        } else {
            SimulatedPipeline::random(&mut daemon.rng)
        };
        users.push(SimulatedUser::new(name, pipeline, daemon));
    }
    users
}
