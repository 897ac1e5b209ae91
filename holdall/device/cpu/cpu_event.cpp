#include "holdall/device/cpu/cpu_event.h"

#include <mutex>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/device/cpu/cpu_stream.h"
#include "holdall/device/cpu/shared_marks.h"

namespace holdall::detail {
namespace {

// Past this a sleep's delay no longer matters, and spinning would only keep a core from the work.
constexpr std::chrono::microseconds kLongestSpin{200};

class CpuEvent final : public NativeEvent {
 public:
  CpuEvent(const EventOptions& options, std::shared_ptr<SharedMarks> shared)
      : blocking_(options.blocking), shared_(std::move(shared)) {}

  void record(NativeStream& stream) override {
    if (shared_) return static_cast<CpuStream&>(stream).place(shared_->add());
    auto mark = std::make_shared<LocalMark>();
    static_cast<CpuStream&>(stream).place(mark);
    const std::scoped_lock lock(mutex_);
    local_.swap(mark);
  }

  void wait(NativeStream& stream) override {
    const std::shared_ptr<const Mark> mark = latest();
    // A stream that has nothing to wait for stays idle. A failure must still reach it.
    if (mark && !has_succeeded(*mark)) stream.enqueue([mark] { mark->await({}); });
  }

  bool query() override {
    const std::shared_ptr<const Mark> mark = latest();
    return !mark || mark->is_reached();
  }

  bool synchronize(Timeout timeout) override {
    const std::shared_ptr<const Mark> mark = latest();
    if (!mark) return true;
    if (!blocking_) {
      const auto end = std::chrono::steady_clock::now() + kLongestSpin;
      while (!mark->is_reached() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
    }
    return mark->await(timeout);
  }

  double elapsed_time(NativeEvent& end) override {
    return std::chrono::duration<double, std::milli>(static_cast<CpuEvent&>(end).time() - time()).count();
  }

  std::string ipc_handle() override { return shared_->handle(); }

 private:
  static bool has_succeeded(const Mark& mark) {
    try {
      return mark.is_reached() && mark.await({});
    } catch (...) {
      return false;
    }
  }

  std::shared_ptr<const Mark> latest() {
    if (shared_) return shared_->latest();
    const std::scoped_lock lock(mutex_);
    return local_;
  }

  std::chrono::steady_clock::time_point time() {
    const std::scoped_lock lock(mutex_);
    if (!local_->is_reached()) fail<Error>("the event was recorded again during elapsed_time");
    return local_->time();
  }

  bool blocking_;
  std::shared_ptr<SharedMarks> shared_;
  std::mutex mutex_;
  std::shared_ptr<LocalMark> local_;
};

}  // namespace

DeviceKind cpu_kind() {
  return {.name = "cpu",
          .count = [] { return 1; },
          .flags = {.enable_timing = true, .blocking = true, .interprocess = true},
          .make_stream = [](const Device&) { return std::make_unique<CpuStream>(); },
          .make_event =
              [](const Device&, const EventOptions& options) {
                return std::make_unique<CpuEvent>(
                    options, options.interprocess ? std::make_shared<SharedMarks>() : nullptr);
              },
          .open_event =
              [](const Device&, const EventOptions& options, std::string_view handle) {
                return std::make_unique<CpuEvent>(options, std::make_shared<SharedMarks>(handle));
              }};
}

}  // namespace holdall::detail
