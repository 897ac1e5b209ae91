// Two streams, ordered and timed by events.
#include <iostream>
#include <numeric>
#include <vector>

#include "holdall/device/event.h"

int main() {
  std::vector<double> values(1'000'000);
  double sum = 0;
  const holdall::Stream producer;
  const holdall::Stream consumer;
  holdall::Event start = holdall::get_default_event("cpu", /*enable_timing=*/true);
  holdall::Event filled = holdall::get_default_event("cpu", /*enable_timing=*/true);

  start.record(producer);
  producer.enqueue([&] { std::iota(values.begin(), values.end(), 1); });
  filled.record(producer);

  filled.wait(consumer);  // Holds back the consumer, not this thread.
  consumer.enqueue([&] { sum = std::accumulate(values.begin(), values.end(), 0.0); });
  consumer.synchronize();

  std::cout << "filled in " << start.elapsed_time(filled) << " ms on " << to_string(filled.device()) << '\n';
  return sum == 500'000'500'000 ? 0 : 1;
}
