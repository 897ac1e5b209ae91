holdall_library(data
  SOURCES batch_prefetcher.cpp binding.cpp block_share.cpp byte_stream.cpp cells.cpp encoder.cpp examples.cpp
          fit_tables.cpp infer_kind.cpp infer_schema.cpp
          inspect.cpp key_counter.cpp number_bins.cpp options.cpp prepare.cpp records.cpp row_parser.cpp
          row_reader.cpp schema.cpp sniff.cpp source.cpp spill.cpp synthetic.cpp vocabulary.cpp
  PUBLIC holdall::base holdall::config holdall::device holdall::distributed
  PRIVATE holdall::io holdall_xxhash FastFloat::fast_float ZLIB::ZLIB)
