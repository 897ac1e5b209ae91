#include "holdall/device/device.h"

namespace holdall {

std::string to_string(const Device& device) { return device.type + ':' + std::to_string(device.index); }

}  // namespace holdall
