#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace holdall {

enum class LogLevel : std::uint8_t { info, warning };

using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends Holdall's messages to `handler`. An empty handler restores the default, standard error.
void set_log_handler(LogHandler handler);

void log(LogLevel level, std::string_view message);

}  // namespace holdall
