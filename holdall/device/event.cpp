#include "holdall/device/event.h"

#include <atomic>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/device/select.h"
#include "holdall/device/stream_state.h"

namespace holdall {

using detail::fail;

Event::Event(Device device, const ProcessRank& process)
    : device_(std::move(device)), rank_(process.rank), local_rank_(process.local_rank) {}

Event::Event(const EventOptions& options, std::string_view device_type)
    : Event(choose_device(device_type), rank_from_environment()) {
  start(detail::registered_kind(device_.type), options);
}

Event::Event(const EventOptions& options, const Stream& stream)
    : Event(stream.device(), stream.state_->process) {
  start(*stream.state_->kind, options);
}

void Event::start(const DeviceKind& kind, const EventOptions& options) {
  options_ = detail::select_flags(options, kind, detail::warn_once);
  native_ = kind.make_event(device_, options_);
}

Event Event::from_ipc_handle(std::string_view device_type, std::string_view handle, bool blocking) {
  Event event(choose_device(device_type), rank_from_environment());
  const DeviceKind& kind = detail::registered_kind(event.device_.type);
  if (!kind.flags.interprocess) fail("{} events cannot cross processes", kind.name);
  event.options_ =
      detail::select_flags({.blocking = blocking, .interprocess = true}, kind, detail::warn_once);
  event.native_ = kind.open_event(event.device_, event.options_, handle);
  return event;
}

void Event::record() { record(current_stream(device_)); }

void Event::record(const Stream& stream) {
  if (stream.device() != device_)
    fail("an event on {} cannot be recorded on a stream on {}", to_string(device_),
         to_string(stream.device()));
  native_->record(stream.native());
  if (!std::atomic_ref(recorded_).load()) std::atomic_ref(recorded_).store(true);
}

void Event::wait() const { wait(current_stream(device_)); }

void Event::wait(const Stream& stream) const {
  if (stream.device().type != device_.type)
    fail("a stream on {} cannot wait for an event on {}", to_string(stream.device()), to_string(device_));
  native_->wait(stream.native());
}

bool Event::query() const { return native_->query(); }

void Event::synchronize(Timeout timeout) const {
  if (!native_->synchronize(timeout))
    fail<TimeoutError>("an event on {} did not finish in time", to_string(device_));
}

double Event::elapsed_time(const Event& end) const {
  if (!options_.enable_timing || !end.options_.enable_timing)
    fail("elapsed_time needs enable_timing on both events");
  if (!recorded_ || !end.recorded_) fail("elapsed_time needs both events to have been recorded");
  if (end.device_ != device_)
    fail("elapsed_time needs one device, not {} and {}", to_string(device_), to_string(end.device_));
  if (!query() || !end.query()) fail<Error>("elapsed_time needs both events to have finished; synchronize");
  return native_->elapsed_time(*end.native_);
}

std::string Event::ipc_handle() const {
  if (!options_.interprocess) fail("ipc_handle needs an event with interprocess");
  return native_->ipc_handle();
}

Event get_default_event(std::string_view device_type, bool enable_timing, bool blocking, bool interprocess) {
  return Event({enable_timing, blocking, interprocess}, device_type);
}

}  // namespace holdall
