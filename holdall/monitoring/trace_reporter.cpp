#include <fmt/core.h>

#include "holdall/base/rank.h"
#include "holdall/base/text.h"
#include "holdall/io/quoting.h"
#include "holdall/monitoring/report_text.h"
#include "holdall/monitoring/reporters.h"

namespace holdall {

using detail::Fixed;
using detail::json_string;
using detail::nanoseconds_of;
using detail::OutputKind;

// A rank is a process in the trace, and an operator one of its threads.
struct PerfettoReporter::Impl {
  struct Track {
    /// Each event's text up to its time.
    std::string forward;
    std::string backward;
    std::string counters;
  };

  const Track& track_of(const std::string& name) {
    if (const auto found = tracks.find(name); found != tracks.end()) return found->second;
    const std::string label = name.empty() ? "embedding tables" : name;
    const std::string place = fmt::format(R"("pid":{},"tid":{})", process, (process << 12) + tracks.size());
    file << fmt::format(",\n{{\"name\":\"thread_name\",\"ph\":\"M\",{},\"args\":{{\"name\":{}}}}}", place,
                        json_string(label));
    const auto start = [&](std::string_view event, char phase) {
      return fmt::format(",\n{{\"name\":{},\"ph\":\"{}\",{},\"ts\":", json_string(event), phase, place);
    };
    return tracks[name] = {start("forward", 'X'), start("backward", 'X'), start(label, 'C')};
  }

  void add_slice(const std::string& start, const PassTime& time, std::int64_t step) {
    file << start << Fixed{nanoseconds_of(time.began), 3} << R"(,"dur":)"
         << Fixed{nanoseconds_of(time.milliseconds), 3} << R"(,"args":{"step":)" << step << "}}";
  }

  /// Perfetto keeps process 0 for the system's idle time.
  std::int64_t process;
  detail::TextFile file;
  std::map<std::string, Track> tracks;
};

PerfettoReporter::PerfettoReporter(const std::filesystem::path& path, std::int64_t interval)
    : StatsReporter(interval, "the Perfetto reporter"),
      impl_(new Impl{rank_from_environment().rank + std::int64_t{1},
                     detail::TextFile(detail::prepare_output(path, OutputKind::trace), "\n]\n")}) {
  impl_->file << fmt::format(R"([{{"args":{{"format":"{}","version":1,"name":"rank {}"}},)"
                             R"("name":"process_name","ph":"M","pid":{}}})",
                             name_of(OutputKind::trace), impl_->process - 1, impl_->process);
}

PerfettoReporter::~PerfettoReporter() = default;

void PerfettoReporter::report(const StepStats& stats) {
  const Impl::Track& track = impl_->track_of(stats.info->name);
  impl_->add_slice(track.forward, stats.forward, stats.step);
  for (const PassTime& pass : stats.backward) impl_->add_slice(track.backward, pass, stats.step);
  detail::TextFile& file = impl_->file;
  file << track.counters << Fixed{nanoseconds_of(stats.forward.began), 3} << R"(,"args":{"ids":)"
       << detail::total(stats.ids) << R"(,"bad ids":)" << detail::total(stats.bad_ids);
  if (!stats.distinct_rows.empty()) file << R"(,"distinct rows":)" << detail::total(stats.distinct_rows);
  file << "}}";
  file.end_piece();
}

void PerfettoReporter::write_out() { impl_->file.write(); }

}  // namespace holdall
