#include "holdall/base/error.h"

#include <system_error>

namespace holdall {

IoError::IoError(const std::string& action, int error_number)
    : Error(action + ": " + std::generic_category().message(error_number)), error_number_(error_number) {}

}  // namespace holdall
