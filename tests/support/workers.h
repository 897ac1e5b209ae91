// RPC jobs whose workers are threads.
#pragma once

#include <unistd.h>

#include <filesystem>

#include "holdall/rpc/worker.h"
#include "tests/support/ranks.h"

namespace holdall::test {

/// The workers are w0, w1 and so on. They meet by a file, on loopback.
inline void on_workers(int size, rpc::BackendType backend,
                       const std::function<void(const rpc::Worker&)>& body,
                       const rpc::Functions& functions = {}, rpc::AgentOptions options = {}) {
  static std::atomic<int> jobs = 0;
  const std::string file = "holdall-meeting-" + std::to_string(getpid()) + '-' + std::to_string(++jobs);
  options.init_method = "file://" + (std::filesystem::temp_directory_path() / file).string();
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        body(rpc::Worker('w' + std::to_string(rank), backend, rank, size, options, functions));
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
    });
  }
}

}  // namespace holdall::test
