#include "holdall/base/version.h"

namespace holdall {

std::string_view version() { return HOLDALL_VERSION; }

}  // namespace holdall
