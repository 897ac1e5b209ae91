#include "holdall/serving/metrics.h"

#include <fmt/core.h>

#include <algorithm>

namespace holdall::detail {

std::string metric_head(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

void RequestMetrics::add(std::string_view protocol, Status status, double seconds) {
  const std::scoped_lock lock(mutex_);
  Counts& counts = by_protocol_[protocol];
  ++counts.by_status[status];
  if (status != Status::ok) return;
  ++counts.by_time.at(std::ranges::lower_bound(kBounds, seconds) - kBounds.begin());
  counts.seconds += seconds;
}

std::string RequestMetrics::text() const {
  constexpr std::string_view kCount = "holdall_serve_requests_total";
  constexpr std::string_view kTime = "holdall_serve_request_seconds";
  const std::scoped_lock lock(mutex_);
  std::string counted = metric_head(kCount, "counter",
                                    "Requests for predictions and lists, by their HTTP status or its equal.");
  std::string timed = metric_head(kTime, "histogram", "From a request's headers to its result.");
  for (const auto& [protocol, counts] : by_protocol_) {
    for (const auto& [status, count] : counts.by_status)
      counted += fmt::format("{}{{protocol=\"{}\",code=\"{}\"}} {}\n", kCount, protocol,
                             static_cast<int>(status), count);
    std::int64_t total = 0;
    for (std::size_t bucket = 0; bucket < counts.by_time.size(); ++bucket) {
      total += counts.by_time.at(bucket);
      timed += fmt::format("{}_bucket{{protocol=\"{}\",le=\"{}\"}} {}\n", kTime, protocol,
                           bucket < kBounds.size() ? fmt::format("{}", kBounds.at(bucket)) : "+Inf", total);
    }
    timed += fmt::format("{0}_sum{{protocol=\"{1}\"}} {2}\n{0}_count{{protocol=\"{1}\"}} {3}\n", kTime,
                         protocol, counts.seconds, total);
  }
  return counted + timed;
}

}  // namespace holdall::detail
