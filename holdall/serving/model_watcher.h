// Internal: the model in use, which follows its folder.
#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <thread>

#include "holdall/serving/model_server.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

class ModelWatcher {
 public:
  /// Throws if the first model cannot be loaded. With an interval of 0 it never looks by itself.
  ModelWatcher(std::filesystem::path folder, ServedWith with, double interval);

  std::shared_ptr<ServedModel> current() const;
  /// False if the folder holds no sound model.
  bool reload();

  std::atomic<std::int64_t> swaps = 0;
  std::atomic<std::int64_t> failures = 0;

 private:
  /// Changes whenever a file of the model or of its ranker does.
  std::string stamp() const;
  std::shared_ptr<ServedModel> load() const;
  bool try_swap(bool is_asked_for);
  void watch(const std::stop_token& stop, double interval);

  const std::filesystem::path folder_;
  const ServedWith with_;
  std::mutex loading_;
  std::string last_stamp_;
  mutable std::mutex mutex_;
  std::shared_ptr<ServedModel> current_;
  std::jthread thread_;
};

}  // namespace holdall::detail
