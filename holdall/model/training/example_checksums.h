// Internal: telling whether two runs have the same examples.
#pragma once

#include "holdall/data/training/prepare.h"
#include "holdall/model/storage/checkpoint_store.h"

namespace holdall::detail {

/// A collective, which reads all examples. The number of ranks makes no difference.
ExampleChecksums checksums_of(const distributed::ProcessGroup& group, const TrainingData& data);

}  // namespace holdall::detail
