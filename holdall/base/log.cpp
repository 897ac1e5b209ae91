#include "holdall/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <mutex>
#include <utility>

#include "holdall/base/text.h"

namespace holdall {
namespace {

std::mutex handler_mutex;
LogHandler current_handler;
std::optional<int> current_rank;

spdlog::logger make_default_logger() {
  spdlog::logger logger("holdall", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern("%v");
  return logger;
}

}  // namespace

void set_log_handler(LogHandler handler) {
  const std::scoped_lock lock(handler_mutex);
  current_handler = std::move(handler);
}

void set_log_rank(std::optional<int> rank) {
  const std::scoped_lock lock(handler_mutex);
  current_rank = rank;
}

std::optional<int> log_rank() {
  const std::scoped_lock lock(handler_mutex);
  return current_rank;
}

void log(LogLevel level, std::string_view message) {
  std::unique_lock lock(handler_mutex);
  const LogHandler handler = current_handler;
  const std::string prefix = current_rank ? detail::rank_prefix(*current_rank) : "";
  lock.unlock();
  if (handler) return handler(level, detail::prefix_lines(message, prefix));
  static spdlog::logger logger = make_default_logger();
  const bool is_info = level == LogLevel::info;
  const std::string text = (is_info ? "holdall: info: " : "holdall: warning: ") + std::string(message);
  logger.log(is_info ? spdlog::level::info : spdlog::level::warn,
             spdlog::string_view_t(detail::prefix_lines(text, prefix)));
}

}  // namespace holdall
