#include "holdall/device/cuda/architectures.h"

#include <array>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(CudaArchitectures, MachineCodeServesTheLaterCardsOfItsGeneration) {
  for (const int card : {70, 75, 80, 86, 89, 90})
    EXPECT_EQ(detail::why_no_code_for(card, std::array{70, 80, 90}, false), "") << card;
  EXPECT_EQ(detail::why_no_code_for(70, std::array{75, 80, 90}, true),
            "it is an sm_70, and this build has code for sm_75, sm_80, sm_90; build with "
            "HOLDALL_CUDA_ARCHITECTURES=70 and a toolkit that has it");
  EXPECT_NE(detail::why_no_code_for(86, std::array{75, 90}, true), "");
}

TEST(CudaArchitectures, ALaterGenerationNeedsADriverThatCompilesThePtx) {
  EXPECT_EQ(detail::why_no_code_for(120, std::array{75, 80, 90}, true), "");
  EXPECT_THAT(detail::why_no_code_for(120, std::array{75, 80, 90}, false),
              ::testing::HasSubstr("update the NVIDIA driver"));
}

}  // namespace
}  // namespace holdall::test
