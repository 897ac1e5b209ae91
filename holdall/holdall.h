// All of Holdall's public interface. Headers that this one does not reach are internal.
#pragma once

#include "holdall/base/error.h"
#include "holdall/base/log.h"
#include "holdall/base/simd.h"
#include "holdall/base/threads.h"
#include "holdall/base/version.h"
#include "holdall/config/config.h"
#include "holdall/data/inspect.h"
#include "holdall/data/synthetic.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/model/model.h"
#include "holdall/model/train.h"
