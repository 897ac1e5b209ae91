#include "holdall/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <mutex>
#include <utility>

namespace holdall {
namespace {

std::mutex handler_mutex;
LogHandler current_handler;

spdlog::logger make_default_logger() {
  spdlog::logger logger("holdall", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger.set_pattern("%n: %l: %v");
  return logger;
}

}  // namespace

void set_log_handler(LogHandler handler) {
  const std::scoped_lock lock(handler_mutex);
  current_handler = std::move(handler);
}

void log(LogLevel level, std::string_view message) {
  std::unique_lock lock(handler_mutex);
  const LogHandler handler = current_handler;
  lock.unlock();
  if (handler) return handler(level, message);
  static spdlog::logger logger = make_default_logger();
  logger.log(level == LogLevel::info ? spdlog::level::info : spdlog::level::warn,
             spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace holdall
