#include "holdall/io/child_process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "holdall/base/error.h"

namespace holdall::detail {

ChildProcess::ChildProcess(std::vector<std::string> words, const File& input, std::pair<File, File> pipe)
    : output_(std::move(pipe.first)) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const File write_end = std::move(pipe.second);
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, write_end.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_.descriptor(), STDERR_FILENO);
  const int error = posix_spawnp(&id_, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw IoError("cannot start " + display(words.front()), error);
}

ChildProcess::~ChildProcess() {
  if (!has_succeeded_) kill(id_, SIGKILL);
  wait();
}

bool ChildProcess::wait() {
  if (has_succeeded_) return *has_succeeded_;
  int status = -1;
  while (waitpid(id_, &status, 0) == -1 && errno == EINTR) continue;
  return has_succeeded_.emplace(status == 0);
}

std::string ChildProcess::errors() const {
  const std::uint64_t size = errors_.size();
  std::string text(std::min<std::uint64_t>(size, 4096), '\0');
  errors_.read_at(size - text.size(), std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace holdall::detail
