//! How much memory the process may have.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's memory, or the limit of the process's cgroup on Linux if that is lower.
pub fn memory_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // A container's limit is on the root cgroup. systemd and Slurm put theirs on the process's own.
    let own = sysinfo::get_current_pid().ok().filter(|_| cfg!(target_os = "linux")).and_then(|id| {
        let nothing_else = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, nothing_else);
        system.process(id)?.cgroup_limits()
    });
    let limits = own.into_iter().chain(system.cgroup_limits()).map(|limits| limits.total_memory);
    limits.fold(system.total_memory(), u64::min)
}
