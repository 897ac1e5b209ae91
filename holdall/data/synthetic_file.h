// Internal: writing made-up rows.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "holdall/data/progress.h"

namespace holdall::detail {

/// Calls `append(row, text)` for each row, on all threads. The file is gzipped if its name ends in .gz.
void write_generated(const std::filesystem::path& path, std::int64_t rows,
                     const std::function<void(std::int64_t, std::string&)>& append,
                     const ProgressHandler& progress);

}  // namespace holdall::detail
