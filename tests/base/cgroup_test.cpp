#include "holdall/base/cgroup.h"

#include "tests/support/support.h"

namespace holdall::test {
namespace {

using detail::cgroup_memory_limit;
using detail::cgroup_quota_cores;

// A made-up root folder. `files` are named from sys/fs/cgroup.
class CgroupTree {
 public:
  CgroupTree(std::string_view groups, std::string_view mounts,
             const std::map<std::string, std::string>& files) {
    write("proc/self/cgroup", std::string(groups));
    write("proc/self/mountinfo", "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + std::string(mounts));
    for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text + "\n");
  }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    folder_.write(name, text);
  }

  const std::filesystem::path& root() const { return folder_.path(); }

 private:
  TempDir folder_;
};

constexpr std::string_view kUnifiedMount = "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";
constexpr const char* kNoLimitInVersion1 = "9223372036854771712";

TEST(Cgroup, Version2TakesTheTightestOfTheGroupAndThoseAbove) {
  const CgroupTree tree("0::/jobs/night/step\n", kUnifiedMount,
                        {{"jobs/memory.max", "3000"},
                         {"jobs/cpu.max", "800000 100000"},
                         {"jobs/night/memory.max", "5000"},
                         {"jobs/night/cpu.max", "max 100000"},
                         {"jobs/night/step/memory.max", "max"},
                         {"jobs/night/step/cpu.max", "125000 50000"},
                         {"jobs/other/memory.max", "10"},
                         {"jobs/other/cpu.max", "1000 100000"}});
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 3000);
  EXPECT_EQ(cgroup_quota_cores(tree.root()), 3);
  tree.write("sys/fs/cgroup/jobs/night/memory.high", "2000\n");
  tree.write("sys/fs/cgroup/jobs/cpu.max", "20000 100000\n");
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 2000);
  EXPECT_EQ(cgroup_quota_cores(tree.root()), 1);
}

TEST(Cgroup, Version1HasAGroupAndAMountForEachController) {
  const CgroupTree tree(
      "5:cpuset:/pinned\n4:memory:/slurm/job:7\n3:cpu,cpuacct:/batch/a\n1:name=systemd:/x\n",
      "31 22 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
      "32 22 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
      "33 22 0:29 / /sys/fs/cgroup/cpu,cpuacct rw shared:2 master:1 - cgroup none rw,cpu,cpuacct\n",
      {{"memory/memory.limit_in_bytes", kNoLimitInVersion1},
       {"memory/slurm/job:7/memory.limit_in_bytes", "8589934592"},
       {"memory/batch/memory.limit_in_bytes", "10"},
       {"cpu,cpuacct/batch/cpu.cfs_quota_us", "400000"},
       {"cpu,cpuacct/batch/cpu.cfs_period_us", "100000"},
       {"cpu,cpuacct/batch/a/cpu.cfs_quota_us", "-1"},
       {"cpu,cpuacct/batch/a/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(cgroup_memory_limit(tree.root()), std::int64_t{8} << 30);
  EXPECT_EQ(cgroup_quota_cores(tree.root()), 4);
}

TEST(Cgroup, AHybridReadsEachControllerWhereItIs) {
  const CgroupTree tree("4:memory:/old\n0::/new\n",
                        "31 22 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
                        "32 22 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
                        {{"memory/old/memory.limit_in_bytes", "7000"},
                         {"unified/new/memory.max", "10"},
                         {"unified/new/cpu.max", "200000 100000"}});
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 7000);
  EXPECT_EQ(cgroup_quota_cores(tree.root()), 2);
}

TEST(Cgroup, AContainerMayHaveOnlyItsOwnPartMounted) {
  const CgroupTree tree("4:memory:/docker/abc/inner\n",
                        "31 22 0:28 /docker/ab /sys/fs/cgroup/other ro - cgroup cgroup rw,memory\n"
                        "32 22 0:28 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
                        {{"other/memory.limit_in_bytes", "10"},
                         {"memory/docker/abc/inner/memory.limit_in_bytes", "20"},
                         {"memory/memory.limit_in_bytes", "9000"},
                         {"memory/inner/memory.limit_in_bytes", "6000"}});
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 6000);
  tree.write("sys/fs/cgroup/memory/memory.stat", "cache 5\nhierarchical_memory_limit 4000\ntotal_rss 7\n");
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 4000);
}

TEST(Cgroup, InANamespaceTheMountIsTheGroup) {
  const CgroupTree tree("0::/\n", kUnifiedMount, {{"memory.max", "4096"}});
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 4096);
}

TEST(Cgroup, TheMountMayBeAnywhere) {
  const CgroupTree tree("0::/my job\n", "30 22 0:26 / /mnt/my\\040groups rw - cgroup2 none rw\n", {});
  tree.write("mnt/my groups/my job/memory.max", "1234\n");
  EXPECT_EQ(cgroup_memory_limit(tree.root()), 1234);
}

TEST(Cgroup, TheUsualPlacesServeWhereNoMountIsListed) {
  EXPECT_EQ(cgroup_quota_cores(CgroupTree("", "", {{"cpu.max", "200000 100000"}}).root()), 2);
  EXPECT_EQ(cgroup_memory_limit(CgroupTree("", "", {{"memory/memory.limit_in_bytes", "77"}}).root()), 77);
}

TEST(Cgroup, WhatCannotBeReadIsNoLimit) {
  const TempDir empty;
  const CgroupTree odd("nonsense\n0::/a\n", "1 - cgroup2 \n" + std::string(kUnifiedMount),
                       {{"memory.max", "12x"},
                        {"a/memory.max", kNoLimitInVersion1},
                        {"cpu.max", "100000 0"},
                        {"a/cpu.max", "100000"}});
  for (const auto& root : {empty.path(), odd.root()}) {
    EXPECT_EQ(cgroup_memory_limit(root), std::nullopt);
    EXPECT_EQ(cgroup_quota_cores(root), std::nullopt);
  }
}

}  // namespace
}  // namespace holdall::test
