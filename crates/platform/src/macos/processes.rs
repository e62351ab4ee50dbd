//! Finds and measures processes through libproc and `sysctl`.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::process::Command;
use std::ptr::null_mut;

use rustix::process::{Pid, getpid, getsid, setsid};

use crate::descendants;
use crate::processes::has_label;
use crate::start_block::variables_in;

/// macOS gives every orphan to launchd. An orphan keeps its session, though, so this process starts one.
pub fn adopt_orphans() -> io::Result<()> {
    if getsid(None)? != getpid() {
        setsid()?;
    }
    Ok(())
}

/// Every process that this one has started since `adopt_orphans`, directly or not. They all inherit the
/// `NAME=value` of the label. An orphan is missed only if it has left the session and shows no label.
pub fn started_processes(label: &str) -> Vec<Pid> {
    let own = getpid();
    let mut found = descendants(own);
    for process in all_processes() {
        let is_new = process != own && !found.contains(&process);
        if is_new && (getsid(Some(process)) == Ok(own) || has_label(process, label)) {
            found.push(process);
        }
    }
    found
}

/// macOS has no signal for a parent's death. So the command lives until `kill_labelled` finds it.
pub fn kill_when_parent_dies(_command: &mut Command) {}

pub fn count_threads(processes: &[Pid]) -> u64 {
    let tasks = processes.iter().filter_map(|pid| task_of(*pid));
    tasks.map(|task| task.pti_threadnum as u64).sum()
}

/// Whether the processes together have more than `limit` bytes in memory.
pub fn uses_more_memory(processes: &[Pid], limit: u64) -> bool {
    let tasks = processes.iter().filter_map(|pid| task_of(*pid));
    tasks.map(|task| task.pti_resident_size).sum::<u64>() > limit
}

fn task_of(process: Pid) -> Option<libc::proc_taskinfo> {
    let mut task = MaybeUninit::<libc::proc_taskinfo>::uninit();
    let size = size_of::<libc::proc_taskinfo>() as c_int;
    let pid = process.as_raw_pid();
    let buffer = task.as_mut_ptr().cast();
    // SAFETY: the buffer has that size, and is read only if the call has filled all of it.
    unsafe {
        let written = libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, buffer, size);
        (written == size).then(|| task.assume_init())
    }
}

pub fn all_processes() -> Vec<Pid> {
    // SAFETY: `list_pids` passes a buffer with its size.
    list_pids(|buffer, bytes| unsafe { libc::proc_listallpids(buffer, bytes) })
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let parent = parent.as_raw_pid();
    // SAFETY: `list_pids` passes a buffer with its size.
    list_pids(|buffer, bytes| unsafe { libc::proc_listchildpids(parent, buffer, bytes) })
}

/// `fill` takes a buffer and its size in bytes, and returns how many ids it has put there.
fn list_pids(fill: impl Fn(*mut c_void, c_int) -> c_int) -> Vec<Pid> {
    let mut pids: Vec<libc::pid_t> = vec![0; 1024];
    loop {
        let bytes = size_of_val(&pids[..]) as c_int;
        let count = fill(pids.as_mut_ptr().cast(), bytes).max(0) as usize;
        if count < pids.len() {
            // The kernel itself is listed with the id 0, which is no `Pid`.
            return pids[..count]
                .iter()
                .copied()
                .filter_map(Pid::from_raw)
                .collect();
        }
        pids.resize(pids.len() * 4, 0);
    }
}

/// The variables that a process started with. Each `NAME=value` ends with a zero byte. macOS shows none
/// for another user's process, and may show none for one of the system's own programs.
pub fn environment_of(process: Pid) -> Option<Vec<u8>> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, process.as_raw_pid()];
    let mut ask = |buffer: *mut c_void, size: &mut usize| {
        // SAFETY: the name has three parts, and the buffer is null or has `size` bytes.
        unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer, size, null_mut(), 0) == 0 }
    };
    let mut size = 0;
    if !ask(null_mut(), &mut size) {
        return None;
    }
    // The kernel drops the start of a block that doesn't fit with room to spare.
    size += 4096;
    let mut block = vec![0u8; size];
    if !ask(block.as_mut_ptr().cast(), &mut size) {
        return None;
    }
    variables_in(block.get(..size)?).map(Into::into)
}
