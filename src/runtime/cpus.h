// How many CPUs the process may keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace supple {

/// The tightest CPU quota of this process's control groups and of those above them, rounded up to
/// whole CPUs. `root` holds `proc` and `sys`.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// Those that its affinity allows, up to its quota and to `max_threads`.
int available_cpus();

}  // namespace supple
