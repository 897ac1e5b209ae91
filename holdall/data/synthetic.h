#pragma once

#include <cstdint>
#include <filesystem>

#include "holdall/data/progress.h"

namespace holdall {

/// Writes a made-up click log in Criteo's format, gzipped if the name ends in .gz. Its columns have the
/// sizes and skew of the `criteo` benchmark. The clicks follow one hidden model whatever the seed, so files
/// of different seeds can serve as training and test data.
void generate_click_log(const std::filesystem::path& path, std::int64_t rows, std::uint64_t seed = 0,
                        const ProgressHandler& progress = {});

}  // namespace holdall
