#include "holdall/base/simd.h"

#include <hwy/targets.h>

#include <cstdint>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall {
namespace {

const std::vector<std::int64_t>& targets() {
  static const std::vector<std::int64_t> all = hwy::SupportedAndGeneratedTargets();
  return all;
}

std::string target_name(std::int64_t target) {
  if (target == HWY_AVX3) return "avx512";
  if (target == HWY_SCALAR || target == HWY_EMU128) return "portable";
  return detail::lowercase(hwy::TargetName(target));
}

std::int64_t pinned_target = 0;

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const std::int64_t target : targets()) names.push_back(target_name(target));
  return names;
}

std::string instruction_set() { return target_name(pinned_target != 0 ? pinned_target : targets().front()); }

void set_instruction_set(std::string_view name) {
  std::int64_t chosen = 0;
  for (const std::int64_t target : targets()) {
    if (target_name(target) == name) chosen = target;
  }
  if (chosen == 0 && name != "auto") {
    detail::fail("this machine has no instruction set {}; it has {}", detail::quote(name),
                 detail::join(instruction_sets()));
  }
  pinned_target = chosen;
  // Better targets have lower bits.
  hwy::DisableTargets(chosen == 0 ? 0 : chosen - 1);
}

}  // namespace holdall
