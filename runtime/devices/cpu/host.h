// What Linux says of this machine and of this process's share of it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "autotune/models/cpu_model.h"
#include "compiler/targets/cpu/cpu_target.h"

namespace jitattn {

// With `threads` zero, takes as many as the process's CPUs and its cgroup quota allow.
CpuFacts DescribeHost(const CpuIsa& isa, int threads);

std::string CpuModelName();

// The tightest quota of this process's cgroup and its ancestors, in CPUs, rounded up.
std::optional<int> CgroupCpuLimit(const std::filesystem::path& root = "/");

// What can be allocated without swapping, within the limits of this process's cgroup and its
// ancestors. Page cache counts as free.
size_t AvailableMemory(const std::filesystem::path& root = "/");

}  // namespace jitattn
