// Internal: the terms by which several labels share a network, and each takes what it needs.
#pragma once

#include <memory>

#include "holdall/model/network/interactions.h"

namespace holdall::detail {

/// A multi-gate mixture of experts (Ma et al., 2018). The last hidden layer comes `options.experts` times,
/// and each output mixes those by a gate of its own. The layers before it are shared.
std::unique_ptr<InteractionLayer> make_gated_experts(const ModelOptions& options, Extent inputs,
                                                     std::size_t outputs, NetworkLayout& layout);

/// A factorisation machine in which each output has its own factor on each of the embeddings' dimensions.
std::unique_ptr<InteractionLayer> make_weighted_pairs(const InteractionShape& shape, NetworkLayout& layout);

}  // namespace holdall::detail
