#include "runtime/devices/cpu/host.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <cstdlib>
#include <fstream>

#include "runtime/devices/threads.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn {
namespace {

namespace fs = std::filesystem;

std::string FirstLine(const fs::path& file) {
  std::string line;
  std::ifstream stream(file);
  std::getline(stream, line);
  return line;
}

// The value after "name ...:" in a file of /proc.
std::string ProcField(const fs::path& file, std::string_view name) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(name)) continue;
    return std::string(absl::StripAsciiWhitespace(line.substr(line.rfind(':') + 1)));
  }
  return "";
}

fs::path CpuFolder(int cpu) { return Format("/sys/devices/system/cpu/cpu{}", cpu); }

// Stops counting at `enough`.
int PhysicalCores(const std::vector<int>& cpus, int enough) {
  absl::flat_hash_set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string siblings = FirstLine(CpuFolder(cpu) / "topology/thread_siblings_list");
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
    if (std::ssize(cores) == enough) break;
  }
  return cores.size();
}

void ReadCacheSizes(int cpu, CpuFacts& facts) {
  for (int index = 0;; ++index) {
    const fs::path folder = CpuFolder(cpu) / Format("cache/index{}", index);
    const int64_t bytes = std::strtoll(FirstLine(folder / "size").c_str(), nullptr, 10) << 10;
    if (bytes <= 0) return;
    if (FirstLine(folder / "type") == "Instruction") continue;
    const std::string level = FirstLine(folder / "level");
    if (level == "1") facts.l1_bytes = bytes;
    if (level == "2") facts.l2_bytes = bytes;
    if (level == "3") facts.l3_bytes = bytes;
  }
}

bool Lists(std::string_view names, std::string_view name) {
  return std::ranges::count(std::vector<std::string_view>(absl::StrSplit(names, ',')), name) > 0;
}

// A container often sees only a part of a hierarchy.
struct CgroupMount {
  fs::path top;  // The group that is mounted.
  fs::path folder;
};

// Of the hierarchy with these controllers, or with none for version 2's.
std::vector<CgroupMount> MountsOf(const fs::path& root, std::string_view controllers) {
  const auto unescaped = [](std::string_view text) {
    std::string plain;
    return absl::CUnescape(text, &plain) ? plain : std::string(text);
  };
  const std::string_view one = controllers.substr(0, controllers.find(','));
  std::vector<CgroupMount> mounts;
  std::ifstream table(root / "proc/self/mountinfo");
  // 40 36 0:36 /docker/abc /sys/fs/cgroup/memory rw master:5 - cgroup cgroup rw,memory
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (one.empty() ? type == "cgroup2" : type == "cgroup" && Lists(fields.back(), one))
      mounts.push_back({unescaped(fields[3]), unescaped(fields[4])});
  }
  if (mounts.empty()) mounts.push_back({"/", fs::path("/sys/fs/cgroup") / controllers});
  return mounts;
}

// The folders of this process's cgroups that may have the controller, and of their ancestors.
std::vector<fs::path> CgroupsWith(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3 || !(fields[1].empty() || Lists(fields[1], controller))) continue;
    for (const CgroupMount& mount : MountsOf(root, fields[1])) {
      const fs::path below = fs::path(fields[2]).lexically_relative(mount.top);
      if (below.empty() || *below.begin() == "..") continue;
      folders.push_back(root / mount.folder.relative_path());
      for (const fs::path& part : below) {
        if (part != ".") folders.push_back(folders.back() / part);
      }
    }
  }
  return folders;
}

// What the group's limit leaves once the kernel has reclaimed its caches. Shared memory and locked
// pages count as cache but cannot be dropped, and the lists of file pages leave them out.
std::optional<int64_t> MemoryLeftIn(const fs::path& group) {
  const auto number = [&](const char* file) { return ParseInteger(FirstLine(group / file)); };
  const auto version_2_limit = number("memory.max");
  const auto limit = version_2_limit ? version_2_limit : number("memory.limit_in_bytes");
  if (!limit) return std::nullopt;
  absl::flat_hash_map<std::string, int64_t> stat{{"hierarchical_memory_limit", *limit}};
  std::ifstream lines(group / "memory.stat");
  for (std::string name, value; lines >> name >> value;)
    stat[name] = ParseInteger(value).value_or(INT64_MAX);
  int64_t used = number(version_2_limit ? "memory.current" : "memory.usage_in_bytes").value_or(0);
  // In version 1, only the totals count the groups below.
  const std::string prefix = stat.contains("total_inactive_file") ? "total_" : "";
  for (const char* cache : {"active_file", "inactive_file", "slab_reclaimable"})
    used -= std::min(used, stat[prefix + cache]);
  // That one also tells of ancestors that a container cannot see.
  return std::max<int64_t>(std::min(*limit, stat["hierarchical_memory_limit"]) - used, 0);
}

// Version 2 has "quota period" in one file, and version 1 a file for each.
std::optional<int> QuotaOf(const fs::path& group) {
  std::string text = FirstLine(group / "cpu.max");
  if (text.empty()) {
    text = FirstLine(group / "cpu.cfs_quota_us") + " " + FirstLine(group / "cpu.cfs_period_us");
  }
  const std::vector<std::string_view> numbers = absl::StrSplit(text, ' ');
  const int64_t quota = ParseInteger(numbers.front()).value_or(0);
  const int64_t period = ParseInteger(numbers.back()).value_or(0);
  return quota > 0 && period > 0 ? std::optional<int>(CeilDiv(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int> CgroupCpuLimit(const fs::path& root) {
  std::optional<int> limit;
  for (const fs::path& group : CgroupsWith(root, "cpu")) {
    if (const auto quota = QuotaOf(group)) limit = std::min(*quota, limit.value_or(*quota));
  }
  return limit;
}

CpuFacts DescribeHost(const CpuIsa& isa, int threads) {
  const std::vector<int> cpus = ProcessCpus();
  if (threads == 0) threads = std::min<int>(cpus.size(), CgroupCpuLimit().value_or(cpus.size()));
  CpuFacts facts{isa.lanes, isa.registers, threads, PhysicalCores(cpus, threads)};
  facts.pair_gain = isa.pair_gain;
  ReadCacheSizes(cpus.front(), facts);
  return facts;
}

std::string CpuModelName() { return ProcField("/proc/cpuinfo", "model name"); }

size_t AvailableMemory(const fs::path& root) {
  const std::string machine = ProcField(root / "proc/meminfo", "MemAvailable");
  size_t bytes = machine.empty() ? SIZE_MAX : std::strtoull(machine.c_str(), nullptr, 10) << 10;
  for (const fs::path& group : CgroupsWith(root, "memory")) {
    if (const auto left = MemoryLeftIn(group)) bytes = std::min<size_t>(bytes, *left);
  }
  return bytes;
}

}  // namespace jitattn
