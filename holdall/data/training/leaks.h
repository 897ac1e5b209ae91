// Internal: features that give the label away.
#pragma once

#include <string>
#include <vector>

#include "holdall/data/examples/example_store.h"

namespace holdall::detail {

/// A warning for each number or category that alone explains nearly all of the label, in a sample of this
/// rank's examples.
std::vector<std::string> leak_warnings(const Encoder& encoder, const ExampleStore& examples);

}  // namespace holdall::detail
