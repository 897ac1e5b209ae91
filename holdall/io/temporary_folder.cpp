#include "holdall/io/temporary_folder.h"

#include <unistd.h>

#include <csignal>

#include "holdall/base/error.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/io/file.h"

namespace holdall::detail {
namespace {

// 0, a signal's number, or kOrderlyEnd. A signal handler may do no more than set it.
std::atomic<std::uint32_t> reason_to_delete = 0;
constexpr std::uint32_t kOrderlyEnd = UINT32_MAX;

void tell_deleter(std::uint32_t reason) {
  std::uint32_t none = 0;
  reason_to_delete.compare_exchange_strong(none, reason);
  wake_sleepers(reason_to_delete);
}

}  // namespace

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent, const std::string& prefix) {
  std::string pattern =
      (parent.empty() ? std::filesystem::temp_directory_path() : parent) / (prefix + "XXXXXX");
  if (mkdtemp(pattern.data()) == nullptr) throw IoError("cannot make the folder " + display(pattern), errno);
  path_ = pattern;
  reason_to_delete = 0;
  deleter_ = std::thread(&TemporaryFolder::delete_when_told, this);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    if (sigaction(number, nullptr, &current) != 0 || current.sa_handler != SIG_DFL) continue;
    caught_signals_.push_back(number);
    std::signal(number, [](int received) { tell_deleter(received); });
  }
}

TemporaryFolder::~TemporaryFolder() {
  tell_deleter(kOrderlyEnd);
  deleter_.join();
  for (const int number : caught_signals_) std::signal(number, SIG_DFL);
}

void TemporaryFolder::delete_when_told() const {
  while (reason_to_delete == 0) sleep_while(reason_to_delete, 0, std::chrono::hours(1));
  // Other threads may still be adding files.
  std::error_code ignored;
  for (int tries = 0; tries < 10 && std::filesystem::exists(path_, ignored); ++tries)
    std::filesystem::remove_all(path_, ignored);
  if (reason_to_delete == kOrderlyEnd) return;
  const auto number = static_cast<int>(reason_to_delete);
  std::signal(number, SIG_DFL);
  kill(getpid(), number);
}

}  // namespace holdall::detail
