#include "holdall/rpc/faults.h"

#include <system_error>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

// An error must fit in the smallest message that a job may allow.
constexpr std::size_t kLongestFaultText = 30000;

template <class Base>
struct Remote final : Base, rpc::RemoteFailure {
  template <class... Arguments>
  explicit Remote(const RemoteFailure& failure, const Arguments&... arguments)
      : Base(arguments...), RemoteFailure(failure) {}
};

template <class... Kinds>
bool is_any(const std::exception& error) {
  return ((dynamic_cast<const Kinds*>(&error) != nullptr) || ...);
}

const char* type_name_of(const std::exception& error) {
  if (is_any<ValueError, std::invalid_argument, std::domain_error>(error)) return "ValueError";
  if (is_any<IndexError, std::out_of_range>(error)) return "IndexError";
  if (is_any<TimeoutError>(error)) return "TimeoutError";
  if (is_any<PeerError>(error)) return "PeerError";
  if (is_any<IoError>(error)) return "OSError";
  return is_any<std::bad_alloc>(error) ? "MemoryError" : "RuntimeError";
}

// As bytes, since a cut or a file's name may leave invalid UTF-8.
rpc::Bytes shortened(const std::string& text) {
  if (text.size() <= kLongestFaultText) return {text};
  return {text.substr(0, kLongestFaultText / 2) + " [...] " +
          text.substr(text.size() - kLongestFaultText / 2)};
}

}  // namespace

rpc::List fault_fields(const std::exception_ptr& error) {
  rpc::RemoteFailure failure;
  try {
    std::rethrow_exception(error);
  } catch (const rpc::RemoteFailure& passed_on) {
    failure = passed_on;
  } catch (const std::exception& own) {
    failure.type = type_name_of(own);
    failure.message = own.what();
    if (const auto* io = dynamic_cast<const IoError*>(&own)) failure.error_number = io->error_number();
  } catch (...) {
    failure.type = "RuntimeError";
    failure.message = "the function threw something that is not a std::exception";
  }
  return {rpc::Bytes{failure.type.substr(0, 1000)}, shortened(failure.message), shortened(failure.traceback),
          failure.error_number};
}

std::exception_ptr fault_from(const rpc::List& fields, const rpc::WorkerInfo& worker) {
  rpc::RemoteFailure failure;
  failure.type = fields.at(0).as<rpc::Bytes>().data;
  failure.message = fields.at(1).as<rpc::Bytes>().data;
  failure.traceback = fields.at(2).as<rpc::Bytes>().data;
  failure.error_number = fields.at(3).as<int>();
  failure.worker = worker;
  std::string text = fmt::format("on {}: {}", worker.name, failure.message);
  if (failure.error_number != 0) {
    // IoError adds the system's reason itself.
    const std::string reason = ": " + std::generic_category().message(failure.error_number);
    if (text.ends_with(reason)) text.resize(text.size() - reason.size());
    return std::make_exception_ptr(Remote<IoError>(failure, text, failure.error_number));
  }
  if (!failure.traceback.empty()) text += '\n' + failure.traceback;
  if (failure.type == "ValueError") return std::make_exception_ptr(Remote<ValueError>(failure, text));
  if (failure.type == "IndexError") return std::make_exception_ptr(Remote<IndexError>(failure, text));
  if (failure.type == "TimeoutError") return std::make_exception_ptr(Remote<TimeoutError>(failure, text));
  if (failure.type == "PeerError") return std::make_exception_ptr(Remote<PeerError>(failure, text));
  return std::make_exception_ptr(Remote<Error>(failure, text));
}

}  // namespace holdall::detail
