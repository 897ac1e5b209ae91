// Internal: counts of requests, in Prometheus's text format.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "holdall/serving/endpoint.h"

namespace holdall::detail {

class RequestMetrics {
 public:
  /// `protocol` must outlive it.
  void add(std::string_view protocol, Status status, double seconds);
  std::string text() const;

 private:
  static constexpr std::array kBounds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                         0.05,   0.1,     0.25,   0.5,   1.0,    2.5,   10.0};
  struct Counts {
    std::map<Status, std::int64_t> by_status;
    /// Of the requests that were answered with predictions.
    std::array<std::int64_t, kBounds.size() + 1> by_time{};
    double seconds = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string_view, Counts> by_protocol_;
};

/// The two lines that come before a metric's samples.
std::string metric_head(std::string_view name, std::string_view type, std::string_view help);

}  // namespace holdall::detail
