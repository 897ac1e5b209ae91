#include "holdall/base/team.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>

#include "holdall/base/core_time.h"
#include "holdall/base/crowding.h"

namespace holdall::detail {
namespace {

// A reading takes a few microseconds.
constexpr std::chrono::milliseconds kBetweenReadings{5};

constinit RestSchedule openmp_rests;

void rest_if_crowded() {
  thread_local CrowdingGauge gauge;
  const std::optional<CoreTime> total = core_time_of_this_thread();
  if (total && gauge.is_crowded(*total, openmp_rests.rests_begun()))
    openmp_rests.begin_rest(std::chrono::steady_clock::now());
}

// The team keeps one size even for few tasks: the GNU runtime ends the threads that a region leaves out.
void run_on_openmp(SharedWork& work, int threads, bool takes_readings) {
#pragma omp parallel num_threads(threads)
  {
    if (takes_readings) rest_if_crowded();
    work.run(omp_get_thread_num());
  }
}

}  // namespace

bool has_openmp_settings() {
  constexpr std::array kNames = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "OMP_THREAD_LIMIT"};
  const auto is_set = [](const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0';
  };
  return std::ranges::any_of(kNames, is_set) || omp_get_proc_bind() != omp_proc_bind_false;
}

void run_on_team(SharedWork& work, int threads, std::int64_t tasks, bool is_hosted) {
  static const bool keeps_to_openmp = has_openmp_settings();
  // Where the kernel does not tell, the cores may be shared at any time.
  static const bool is_blind = !core_time_of_this_thread();
  if (keeps_to_openmp || (is_blind && is_hosted)) return run_on_openmp(work, threads, false);

  const auto now = std::chrono::steady_clock::now();
  if (is_blind || openmp_rests.is_resting(now))
    return run_on_worker_pool(work, static_cast<int>(std::min<std::int64_t>(threads, tasks)));

  thread_local std::chrono::steady_clock::time_point next_reading;
  const bool takes_readings = now >= next_reading;
  if (takes_readings) next_reading = now + kBetweenReadings;
  run_on_openmp(work, threads, takes_readings);
}

}  // namespace holdall::detail
