#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

namespace holdall {

enum class LogLevel : std::uint8_t { info, warning };

using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends Holdall's messages to `handler`. An empty handler restores the default, standard error.
void set_log_handler(LogHandler handler);

/// From now on each line of each message starts with "[rank N] ". Joining a job of several processes calls
/// it.
void set_log_rank(std::optional<int> rank);
std::optional<int> log_rank();

void log(LogLevel level, std::string_view message);

}  // namespace holdall
