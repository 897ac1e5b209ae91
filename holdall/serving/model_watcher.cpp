#include "holdall/serving/model_watcher.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/stat.h>

#include <set>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {
namespace {

std::string stamp_of(const std::filesystem::path& folder) {
  std::set<std::string> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    struct stat status{};
    const std::string name = entry->path().filename();
    if ((is_model_file(name) || name == kIncomingFolder) && stat(entry->path().c_str(), &status) == 0)
      files.insert(fmt::format("{} {} {} {}.{}", name, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                               status.st_ctim.tv_nsec));
  }
  return join(std::vector(files.begin(), files.end()));
}

}  // namespace

// "." would stay the folder that someone has moved away.
ModelWatcher::ModelWatcher(std::filesystem::path folder, ServedWith with, double interval)
    : folder_(folder.lexically_normal() == "." ? std::filesystem::current_path() : std::move(folder)),
      with_(std::move(with)),
      last_stamp_(stamp()),
      current_(load()) {
  if (interval > 0)
    thread_ = std::jthread([this, interval](const std::stop_token& stop) { watch(stop, interval); });
}

std::shared_ptr<ServedModel> ModelWatcher::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

std::string ModelWatcher::stamp() const {
  return stamp_of(folder_) + (with_.ranker ? stamp_of(*with_.ranker) : "");
}

std::shared_ptr<ServedModel> ModelWatcher::load() const {
  LoadOptions options{.optimizer_state = false};
  std::optional<Model> ranker;
  if (with_.ranker) ranker.emplace(read_model(*with_.ranker, options, Weights::copy));
  options.join = with_.join;
  return std::make_shared<ServedModel>(read_model(folder_, options, Weights::copy), with_.search, ranker);
}

bool ModelWatcher::reload() { return try_swap(true); }

bool ModelWatcher::try_swap(bool is_asked_for) {
  const std::scoped_lock one_at_a_time(loading_);
  const std::string before = stamp();
  if (std::exchange(last_stamp_, before) == before && !is_asked_for) return true;
  const std::string version = current()->version;
  try {
    // With side files from elsewhere these always differ, so those are read again.
    if (ServedModel::version_of(StoredModel(folder_).identity(),
                                with_.ranker ? StoredModel(*with_.ranker).identity() : "") == version) {
      if (is_asked_for)
        log(LogLevel::info, fmt::format("{} still holds the model {}", display(folder_), version));
      return true;
    }
    // The other cores go on answering.
    const HostThreadsScope alone(1);
    std::shared_ptr<ServedModel> model = load();
    const std::string new_version = model->version;
    {
      const std::scoped_lock lock(mutex_);
      current_.swap(model);
    }
    ++swaps;
    log(LogLevel::info, fmt::format("serving the model {}, in place of {}", new_version, version));
    // The old one is freed here, and not in the last request that has it.
    for (int waits = 0; model.use_count() > 1 && waits < 1000; ++waits)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  } catch (const std::exception& error) {
    // A folder that changed under the reader is tried again at the next look.
    if (!is_asked_for && stamp() != before) return false;
    ++failures;
    log(LogLevel::warning,
        fmt::format("keeping the model {}, as the new one cannot be loaded: {}", version, error.what()));
    return false;
  }
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return true;
}

void ModelWatcher::watch(const std::stop_token& stop, double interval) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, std::chrono::duration<double>(interval),
                           [&] { return stop.stop_requested(); }))
    try_swap(false);
}

}  // namespace holdall::detail
