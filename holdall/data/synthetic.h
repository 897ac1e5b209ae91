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

/// Writes a made-up log with the columns `user_id`, `item_id` and `time`, as CSV. It has a user for every 25
/// rows and an item for every 100. Each user keeps to two genres, and often plays an album in order.
void generate_play_log(const std::filesystem::path& path, std::int64_t rows, std::uint64_t seed = 0,
                       const ProgressHandler& progress = {});

}  // namespace holdall
