// The fuzzers' seeds, and each input that has ever crashed them.
#include "tests/fuzz/targets.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

void replay(const char* target, void (*run)(std::string_view)) {
  int inputs = 0;
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(HOLDALL_SOURCE_DIR) /
                                                               "tests/fuzz/inputs" / target)) {
    EXPECT_NO_THROW(run(contents(entry.path()))) << entry.path();
    ++inputs;
  }
  EXPECT_GT(inputs, 0);
}

TEST(Fuzzed, DataFilesAreReadOrRefused) { replay("reader", fuzz_reader); }

TEST(Fuzzed, RequestsAreReadOrRefused) { replay("request", fuzz_request); }

TEST(Fuzzed, ModelsAreLoadedOrRefused) { replay("model", fuzz_model); }

}  // namespace
}  // namespace holdall::test
