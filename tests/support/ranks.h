// Jobs whose ranks are threads.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "holdall/distributed/process_group.h"

namespace holdall::test {

inline void on_ranks(int ranks, const std::function<void(const distributed::ProcessGroup&)>& body,
                     distributed::GroupOptions options = {.timeout = 60}) {
  static std::atomic<int> jobs = 0;
  options.backend = "local";
  options.init_method = std::to_string(++jobs);
  options.world_size = ranks;
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (options.rank = 0; options.rank < ranks; options.rank = std::ssize(threads)) {
    threads.emplace_back([&body, options] {
      try {
        body(distributed::init_process_group(options));
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << options.rank.value_or(0) << ": " << error.what();
      }
    });
  }
}

}  // namespace holdall::test
