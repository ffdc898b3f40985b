#include "runtime/devices/cpu/host.h"

#include <map>

#include "testing.h"

namespace jitattn {
namespace {

TEST(CgroupCpuLimit, TakesTheTightestAncestorInVersion2) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "0::/pods/one\n");
  root.Write("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
  EXPECT_EQ(CgroupCpuLimit(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/cpu.max", "1600000 100000\n");
  root.Write("sys/fs/cgroup/pods/cpu.max", "750000 100000\n");
  EXPECT_EQ(CgroupCpuLimit(root.path()), 8);
}

TEST(CgroupCpuLimit, ReadsVersion1InsideAContainer) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupCpuLimit(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  EXPECT_EQ(CgroupCpuLimit(root.path()), 3);
}

TEST(CgroupCpuLimit, FindsAGroupBelowTheOneThatIsMounted) {
  const TemporaryFolder root;
  root.Write("proc/self/cgroup", "4:cpu,cpuacct:/docker/a b/job:1\n");
  root.Write("proc/self/mountinfo",
             "31 30 0:31 /docker/a\\040b /groups/set rw - cgroup cgroup rw,cpuset\n"
             "32 30 0:32 /docker/a\\040b /groups/cpu rw master:5 - cgroup cgroup rw,cpu,cpuacct\n"
             "33 30 0:32 /docker/other /groups/other rw - cgroup cgroup rw,cpu,cpuacct\n");
  for (const auto& [group, quota] :
       {std::pair("cpu", "800"), {"cpu/job:1", "250"}, {"set", "100"}, {"other", "100"}}) {
    root.Write(std::string("groups/") + group + "/cpu.cfs_period_us", "100\n");
    root.Write(std::string("groups/") + group + "/cpu.cfs_quota_us", quota);
  }
  EXPECT_EQ(CgroupCpuLimit(root.path()), 3);
}

class AvailableMemoryTest : public testing::Test {
 protected:
  static constexpr size_t kMiB = 1 << 20;

  AvailableMemoryTest() {
    root.Write("proc/meminfo", "MemFree: 1024 kB\nMemAvailable:   67108864 kB\n");
  }
  void Set(const std::string& file, size_t mebibytes) const {
    root.Write("sys/fs/cgroup/" + file, std::to_string(mebibytes * kMiB) + "\n");
  }
  void SetStat(const std::string& group, const std::map<std::string, size_t>& mebibytes) const {
    std::string text;
    for (const auto& [name, size] : mebibytes)
      text += name + " " + std::to_string(size * kMiB) + "\n";
    root.Write("sys/fs/cgroup/" + group + "/memory.stat", text);
  }
  size_t Mebibytes() const { return AvailableMemory(root.path()) / kMiB; }

  const TemporaryFolder root;
};

TEST_F(AvailableMemoryTest, PageCacheIsFreeButSharedMemoryIsNot) {
  root.Write("proc/self/cgroup", "0::/\n");
  root.Write("sys/fs/cgroup/memory.max", "max\n");
  Set("memory.current", 16380);
  EXPECT_EQ(Mebibytes(), 65536);
  Set("memory.max", 16384);
  SetStat(".", {{"file", 15360}, {"active_file", 5360}, {"inactive_file", 10000}});
  EXPECT_EQ(Mebibytes(), 15364);
  SetStat(".", {{"file", 15360}, {"shmem", 15300}, {"inactive_file", 60}, {"slab_reclaimable", 6}});
  EXPECT_EQ(Mebibytes(), 70);
  Set("memory.current", 17000);
  EXPECT_EQ(Mebibytes(), 0);
}

TEST_F(AvailableMemoryTest, AnAncestorThatOthersFillCounts) {
  root.Write("proc/self/cgroup", "0::/pods/one\n");
  Set("pods/one/memory.max", 4000);
  Set("pods/one/memory.current", 1000);
  EXPECT_EQ(Mebibytes(), 3000);
  Set("pods/memory.max", 8000);
  Set("pods/memory.current", 7500);
  EXPECT_EQ(Mebibytes(), 500);
}

TEST_F(AvailableMemoryTest, ReadsVersion1BesideAnEmptyVersion2) {
  root.Write("proc/self/cgroup", "4:memory:/docker/abc/job\n0::/\n");
  root.Write("proc/self/mountinfo",
             "40 36 0:36 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
             "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(Mebibytes(), 65536);
  Set("memory/job/memory.limit_in_bytes", 2000);
  Set("memory/job/memory.usage_in_bytes", 1900);
  SetStat("memory/job",
          {{"inactive_file", 1}, {"total_inactive_file", 700}, {"total_active_file", 100}});
  EXPECT_EQ(Mebibytes(), 900);
  // An ancestor outside the container.
  Set("memory/memory.usage_in_bytes", 2900);
  SetStat("memory", {{"hierarchical_memory_limit", 3000}, {"total_inactive_file", 700}});
  EXPECT_EQ(Mebibytes(), 800);
}

}  // namespace
}  // namespace jitattn
