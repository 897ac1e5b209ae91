#include "holdall/base/rank.h"

#include <tuple>

#include "holdall/base/local_ranks.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

auto place_under(const ScopedEnvironment::Values& variables) {
  const ScopedEnvironment environment(variables);
  const ProcessRank process = rank_from_environment();
  return std::tuple(process.launcher, process.rank, process.local_rank, process.world_size.value_or(-1));
}

TEST(Rank, ComesFromEachLauncher) {
  EXPECT_EQ(place_under({}), std::tuple("", 0, 0, 1));
  EXPECT_EQ(place_under({{"RANK", "-1"}, {"LOCAL_RANK", "-1"}}), std::tuple("", 0, 0, 1));
  EXPECT_EQ(place_under({{"RANK", "5"}, {"LOCAL_RANK", "1"}, {"WORLD_SIZE", "8"}}),
            std::tuple("torchrun", 5, 1, 8));
  EXPECT_EQ(place_under({{"OMPI_COMM_WORLD_RANK", "6"},
                         {"OMPI_COMM_WORLD_LOCAL_RANK", "2"},
                         {"OMPI_COMM_WORLD_SIZE", "8"}}),
            std::tuple("openmpi", 6, 2, 8));
  EXPECT_EQ(place_under({{"PMI_RANK", "7"}, {"MPI_LOCALRANKID", "3"}, {"PMI_SIZE", "8"}}),
            std::tuple("mpich", 7, 3, 8));
  EXPECT_EQ(place_under({{"PALS_RANKID", "9"}, {"PALS_LOCAL_RANKID", "1"}, {"PALS_LOCAL_SIZE", "4"}}),
            std::tuple("pals", 9, 1, -1));
  EXPECT_EQ(place_under({{"SLURM_PROCID", "3"},
                         {"SLURM_LOCALID", "1"},
                         {"SLURM_STEP_NUM_TASKS", "4"},
                         {"SLURM_NTASKS", "16"}}),
            std::tuple("slurm", 3, 1, 4));
}

TEST(Rank, KnowsHowManyOfSlurmsTasksShareItsNode) {
  for (const auto& [node, tasks] : {std::pair("0", 4), {"1", 4}, {"2", 3}, {"14", 1}}) {
    const ScopedEnvironment environment({{"SLURM_PROCID", "3"},
                                         {"SLURM_LOCALID", "1"},
                                         {"SLURM_STEP_NUM_TASKS", "23"},
                                         {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,1(x12)"},
                                         {"SLURM_NODEID", node}});
    EXPECT_EQ(detail::local_world_size(), tasks);
  }
}

TEST(Rank, TakesAllValuesFromOneOfNestedLaunchers) {
  EXPECT_EQ(place_under({{"RANK", "5"}, {"LOCAL_RANK", "1"}, {"SLURM_PROCID", "0"}, {"SLURM_LOCALID", "0"}}),
            std::tuple("torchrun", 5, 1, -1));
  EXPECT_EQ(place_under({{"RANK", "5"}, {"SLURM_PROCID", "1"}, {"SLURM_LOCALID", "1"}}),
            std::tuple("torchrun", 5, 0, -1));
  EXPECT_EQ(
      place_under({{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}, {"PALS_RANKID", "5"}, {"PALS_LOCAL_RANKID", "1"}}),
      std::tuple("pals", 5, 1, 8));
}

TEST(Rank, NamesABadVariable) {
  for (const char* bad : {"two", "-1", "1.5", "99999999999"})
    EXPECT_THAT(error_of([&] { place_under({{"PMI_RANK", bad}}); }),
                AllOf(HasSubstr("PMI_RANK"), HasSubstr(bad)));
  EXPECT_THAT(error_of([] { place_under({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); }),
              HasSubstr("WORLD_SIZE is only 2"));
}

}  // namespace
}  // namespace holdall::test
