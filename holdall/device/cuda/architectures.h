// Internal: which cards a build of the kernels serves.
#pragma once

#include <algorithm>
#include <span>
#include <string>

namespace holdall::detail {

/// Why a card cannot run the kernels, or nothing if it can. An architecture is a number such as 75. `built`
/// rises, and its last is also there as PTX, which only a driver as new as the toolkit compiles.
inline std::string why_no_code_for(int card, std::span<const int> built, bool driver_compiles_ptx) {
  // Machine code also runs on the later cards of its generation.
  const auto fits = [&](int its) { return its / 10 == card / 10 && its <= card; };
  if (std::ranges::any_of(built, fits) || (card > built.back() && driver_compiles_ptx)) return {};
  std::string reason = "it is an sm_" + std::to_string(card) + ", and this build has code for";
  for (const int its : built) reason += (its == built.front() ? " sm_" : ", sm_") + std::to_string(its);
  reason += card > built.back() ? "; update the NVIDIA driver, or build" : "; build";
  return reason + " with HOLDALL_CUDA_ARCHITECTURES=" + std::to_string(card) + " and a toolkit that has it";
}

}  // namespace holdall::detail
