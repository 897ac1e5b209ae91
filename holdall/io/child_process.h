// Internal: a program whose output this process reads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "holdall/io/file.h"

namespace holdall::detail {

class ChildProcess {
 public:
  /// No shell sees the words. `input` is its standard input. Throws IoError if the program cannot start.
  ChildProcess(const std::vector<std::string>& words, const File& input)
      : ChildProcess(words, input, File::pipe("the output of " + words.front())) {}
  /// Kills it if it still runs.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  File& output() { return output_; }
  /// Whether it exits with 0.
  bool wait();
  /// The end of what it has written to standard error.
  std::string errors() const;

 private:
  ChildProcess(std::vector<std::string> words, const File& input, std::pair<File, File> pipe);

  File output_;
  File errors_ = File::temporary({});
  int id_ = 0;
  std::optional<bool> has_succeeded_;
};

}  // namespace holdall::detail
