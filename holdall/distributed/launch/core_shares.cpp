#include "holdall/distributed/launch/core_shares.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace holdall::detail {

std::vector<cpu_set_t> core_shares(int ranks) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) % ranks != 0) return {};
  const auto topology = [](int cpu, const char* name) {
    int number = 0;
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", cpu, name)) >> number;
    return number;
  };
  std::vector<std::array<int, 3>> places;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) != 0)
      places.push_back({topology(cpu, "physical_package_id"), topology(cpu, "core_id"), cpu});
  }
  std::ranges::sort(places);
  std::vector<cpu_set_t> shares(ranks);
  for (std::size_t index = 0; index < places.size(); ++index)
    CPU_SET(places[index].back(), &shares[index * ranks / places.size()]);
  return shares;
}

}  // namespace holdall::detail
